"""A model's most probable paths, in order."""

import numpy as np

from hmmcore import best_paths as enumeration
from hmmcore.trellis.checks import count_of_paths
from hmmfast._data.inputs import materialised
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.gaps.decoding import ranked_paths
from hmmfast._inference.known import labelled
from hmmfast.results import BestPaths


def best_paths(core: Core, data: Sequences, n: int) -> BestPaths:
    count = count_of_paths(n, len(data.bounds) - 1)
    data = materialised(data)
    if core.n_lags and core.has_gaps(data):
        states, log_probs = ranked_paths(core, data, count)
    elif core.stays is None:
        states, log_probs = enumeration.best_paths(core.chain, *labelled(core, *core.densities.readable(data)), count)
    else:
        from hmmcore.stays.best_paths import best_segmentations

        kernel, values = labelled(core, *core.densities.readable(data))
        densities = kernel.log_densities(values)
        states, log_probs = best_segmentations(core.stay_laws, core.stays.matrix, core.initial, densities, count)
    if len(states) == 0:
        raise core.failure(data, -np.inf)
    return BestPaths(data.as_given(core.present_states(states).T).T, log_probs)
