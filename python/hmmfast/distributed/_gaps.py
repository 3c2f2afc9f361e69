"""An autoregression's gaps in one long sequence, whose chunks hand the mixture filter on to each other.

Only a chunk's values since its last long run without a gap matter to the next. So the tasks that must run in turn are
short, unless gaps are so dense that there is no such run.
"""

from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import List, TaskRef

from hmmcore.gaps.gradient import INFORMATIVE_STEPS, Differentiated
from hmmfast._data.past import NO_PAST, Past, has_gaps
from hmmfast._inference.gaps.bridge import Bridge
from hmmfast._inference.gaps.decoding import REACH, decoding_table
from hmmfast._inference.gaps.expectations import GapCounts, gap_counts
from hmmfast._util.checks import Floats
from hmmfast.distributed._graph import Graph
from hmmfast.distributed._parts import GapSteps, Part
from hmmfast.model import HMM


def bridged_parts(graph: Graph, model: HMM, recursion: str, lengths: list[int]) -> list[TaskRef]:
    """The graph's inputs, each with its gap steps as that recursion needs them."""
    parts = graph.inputs
    shared = graph.share(model)
    following: list[Any] = [[] for _ in parts]
    if recursion != "filter":
        heads = graph.map(_head, None, parts[1:])
        ends = list(accumulate(lengths))
        following = [List(*heads[i : bisect_left(ends, end + INFORMATIVE_STEPS)]) for i, end in enumerate(ends)]
    return graph.map(_bridged, shared, parts, _pasts(graph, shared), following, [recursion == "viterbi"] * len(parts))


def counts_across_seams(graph: Graph, model: HMM, on_entries: list[Floats | None]) -> Floats | float:
    """What the expectations owe to the mixtures that chunks were handed. `on_entries` are the derivatives in those."""
    if all(on_entry is None for on_entry in on_entries):
        return 0.0
    shared = graph.share(model)
    later = None
    for index, row in reversed(list(enumerate(zip(graph.inputs, _pasts(graph, shared), on_entries, strict=True)))):
        later = graph.add(_pulled_back, index, shared, *row, later)
    assert later is not None
    return graph.compute([later])[0].counts


def _pasts(graph: Graph, shared: TaskRef) -> list[TaskRef]:
    pasts = [graph.share(NO_PAST)]
    for index, part in enumerate(graph.inputs[:-1]):
        pasts.append(graph.add(_past_after, index, shared, part, pasts[-1]))
    return pasts[: len(graph.inputs)]


def _past_after(model: HMM, part: Part, past: Past) -> Past:
    if not has_gaps(part.data.values, model.core.n_lags, past):
        return past.followed_by(part.data.values, model.core.n_lags)
    return Bridge.of(model.core, part.data, past).tail().log_densities()[1]


def _head(_: None, part: Part) -> Floats:
    return part.data.values[:INFORMATIVE_STEPS, 0].copy()


def _bridged(model: HMM, part: Part, past: Past, heads: list[Floats], is_decoding: bool) -> Part:
    if not has_gaps(part.data.values, model.core.n_lags, past):
        return part
    bridge = Bridge.of(model.core, part.data, past)
    following = np.concatenate([np.empty(0), *heads])
    if is_decoding:
        ahead = replace(bridge, series=np.append(bridge.series, following[:REACH]))
        steps, table, _ = decoding_table(ahead, len(bridge.series))
    else:
        steps = bridge.steps
        table = bridge.log_densities()[0]
    return replace(part, gaps=GapSteps(steps, table, past, following))


def _pulled_back(model: HMM, part: Part, past: Past, on_entry: Floats | None, later: GapCounts | None) -> GapCounts:
    counts: Any = 0.0 if later is None else later.counts
    if later is None or later.on_entry is None:
        return GapCounts(counts, on_entry)
    forward = Differentiated(Bridge.of(model.core, part.data, past).tail().filter())
    own = gap_counts(forward, model.core.table(), np.zeros(forward.log_densities.shape), on_exit=later.on_entry)
    if own.on_entry is not None and on_entry is not None:  # a tail that starts from a mixture is the whole chunk
        on_entry = on_entry + own.on_entry
    return GapCounts(counts + own.counts, on_entry)
