"""Save subjects with the installed hmmfast, and what it gives when they go on: `python -m formats.write NAME...`.

Run it in `tests`. Files that exist are left as they are. A pickle names the functions here, so keep their names.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import hmmfast as hf
from hardening import damage
from hardening.damage import LAGGED, Q, Y, used
from hmmfast import continuous as ct
from hmmfast.storage import FORMAT_VERSION
from own_families import Normal

LONG = damage.NORMAL.with_parameters([0.1, 0.2, 0, 5, 1, 2]).sample(9000, 0).observations
GAPPY = np.where(np.arange(len(Y)) % 29 < 2, np.nan, Y)


def two_rates(theta):
    return hf.HMM(Q, hf.Poisson([theta[0], theta[0] + 1]))


def step_cost(u, v):
    return (v - u / 2) ** 2 / 2, (u / 2 - v) / 2, v - u / 2, 0.25, -0.5, 1


def reading_cost(x, y):
    return (x - y) ** 2 / 2, x - y, 1


def log_kernel(u, v):
    return -((v - u) ** 2)


def after(stream, y):
    stream.update(y)
    return stream


SUBJECTS = damage.SUBJECTS | {
    "one way": (lambda: hf.HMM(damage.STUCK.transition, damage.STUCK.emission), Y),
    "learned": (lambda: after(hf.RecursiveEstimator(2), LONG), LONG),
    "learned codes": (lambda: after(hf.RecursiveEstimator(2, "categorical", memory=100), (LONG > 2) * 3), Y),
    "filter in a gap": (lambda: hf.Filter(LAGGED), GAPPY),
    "decoder in a gap": (lambda: hf.Decoder(LAGGED), GAPPY),
    "smoother in a gap": (lambda: hf.FixedLagSmoother(LAGGED, 3), GAPPY),
    "estimator in a gap": (lambda: hf.RecursiveEstimator(LAGGED), GAPPY),
}
PICKLED_ONLY = {
    "own emission": (lambda: hf.HMM(Q, Normal([0, 1], [1, 2])), Y),
    "parametric": (lambda: hf.ParametricHMM(two_rates, [1.0]), Y),
    "parametric estimator": (lambda: hf.RecursiveEstimator(hf.ParametricHMM(two_rates, [1.0])), Y),
    "log concave": (lambda: ct.LogConcaveModel(step_cost, reading_cost), Y),
    "grid": (lambda: ct.GridModel(log_kernel, log_kernel, (-3, 5), points=32, tolerance=None), Y),
}


def write(name, folder):
    stem = folder / name.replace(" ", "_")
    saved, pickled, sequel = (stem.with_suffix(end) for end in (".saved.json", ".saved.pickle", ".sequel.json"))
    if saved.exists():
        subject = hf.load(saved)
    else:
        make, y = (SUBJECTS | PICKLED_ONLY)[name]
        subject = make()
        if hasattr(subject, "update"):
            subject.update(y[:30])
        if name in SUBJECTS:
            subject.save(saved)
    if not pickled.exists():
        pickled.write_bytes(pickle.dumps(subject, protocol=4))
    if not sequel.exists():
        y = y[30:54]
        results = [np.ravel(result).tolist() for result in used(subject, y)]
        y = y if isinstance(y, str) else y.tolist() if isinstance(y, np.ndarray) else y.to_dict("list")
        sequel.write_text(json.dumps({"y": y, "results": results}) + "\n")


def main():
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        write(name, folder)


if __name__ == "__main__":
    from formats.write import main  # so that pickles name this module, not __main__

    main()
