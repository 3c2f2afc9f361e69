"""hmmfast.distributed on local worker processes, against one machine: agreement, time and bytes moved."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import dask.bag as db
import numpy as np
from dask import delayed
from distributed import Client, LocalCluster, wait

import hmmfast as hf
import hmmfast.distributed as hd
from timing import describe_machine


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def model_of(structure: str, n: int) -> hf.HMM:
    shift = np.roll(np.eye(n), 1, axis=1)
    transition = {
        "forgetting": 0.99 * np.eye(n) + 0.01 / n,
        "periodic": (shift + shift.T) / 2,
        "left-to-right": np.diag(np.r_[np.full(n - 1, 1 - 2e-5), 1]) + 2e-5 * np.eye(n, k=1),
    }[structure]
    return hf.HMM(transition, hf.Gaussian(np.arange(n), 1), np.full(n, 1 / n))


def bytes_between_workers(client: Client) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def compare(client: Client, name: str, model: hf.HMM, remote: Any, local: Any, n_passes: int) -> None:
    wait(remote)
    expected, one_decode = timed(lambda: model.viterbi(local, workers=1).states)
    path, decode = timed(lambda: wait(lazy := hd.viterbi(model, remote).persist()) and lazy)
    states = path.compute() if isinstance(path, da.Array) else np.hstack([result.states for result in path.compute()])
    moved = bytes_between_workers(client)
    found, fit = timed(lambda: hd.fit(remote, model, max_iter=n_passes))
    moved = bytes_between_workers(client) - moved
    reference, one_fit = timed(lambda: hf.fit(local, model, max_iter=n_passes, workers=1))
    gaps = abs(found.log_likelihood / reference.log_likelihood - 1), found.model.parameters - reference.model.parameters
    print(
        f"| {name} | {np.count_nonzero(states != expected)} | {decode:.2f} ({one_decode:.2f}) "
        f"| {gaps[0]:.0e} | {np.abs(gaps[1]).max():.0e} | {fit:.2f} ({one_fit:.2f}) | {moved / 1e6:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"steps": 8_000_000, "states": 16, "chunks": 8, "workers": 2, "passes": 6}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    print(describe_machine(["dask"]), vars(options), sep="\n")
    print("| Data | States that differ | viterbi, s | Fit: log L | Fit: parameters | fit, s | MB between workers |")
    settings = {"n_workers": options.workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    cluster = LocalCluster(scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **settings)
    with cluster, Client(cluster) as client:
        for structure in ("forgetting", "periodic", "left-to-right"):
            model = model_of(structure, options.states)
            y = model.sample(options.steps // (1 if structure == "forgetting" else 8), 0).observations
            chunks = np.array_split(y, options.chunks)
            futures = client.scatter(chunks)
            remote = da.concatenate(
                [da.from_delayed(f, c.shape, c.dtype) for f, c in zip(futures, chunks, strict=True)]
            )
            compare(client, f"Array, {structure}, {len(y):,} steps", model, remote.persist(), y, options.passes)
            if structure == "forgetting":
                batches = [np.array_split(chunk, len(chunk) // 1000) for chunk in chunks]
                held = client.scatter(batches)
                bag = db.from_delayed(list(map(delayed(list), held))).persist()
                sequences = [sequence for batch in batches for sequence in batch]
                compare(client, "Bag, 1,000 steps each", model, bag, sequences, options.passes)


if __name__ == "__main__":
    main()
