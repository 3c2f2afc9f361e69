"""The posterior across gaps.

Patched log-densities are enough for the filter, but not for a backward pass: the value after a gap also tells which
states held inside it. So the mixture filter runs again, from the filter's own law before each gap, and leaves a trail.
"""

import numpy as np

from hmmcore import filter as filtering
from hmmcore.gaps.backward import Smoother
from hmmfast._data.past import Past
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import Bridge, readable
from hmmfast._inference.parts import ModelParts
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats


def smoother_of(bridge: Bridge, laws: WideLaws) -> Smoother:
    trail = bridge.filter().trail(laws.log_predicted(bridge.steps))[1]
    opens = np.zeros(len(bridge.series), np.uint8)
    opens[bridge.starts] = True
    return Smoother(bridge.steps, trail, bridge.step_transitions(), laws.filtered, laws.filtered_exponents, opens)


def correct_window(
    model: ModelParts, rows: Floats, predicted: Floats, pasts: tuple[Past, Past], lag: int, posterior: Floats
) -> tuple[Past, Past]:
    """Correct the laws of the first steps of a stream's window, where a gap step lies within their lag.

    `predicted` is the law of the first step, as mantissas and exponents. `pasts` are the window's: that of the
    log-densities, and that of the trail. Returns those of the first step that `posterior` has no row for.
    """
    data = Sequences(rows)
    count = len(posterior)
    laws = WideLaws.empty(len(rows), model.n_states)
    entry = filtering.start_state(model.chain)
    entry[: len(predicted)] = predicted
    filtering.resume(model.chain, *readable(model, data, pasts[0])[:2], entry, *laws)
    seeded = Bridge.of(model, data, pasts[1])
    smoother_of(seeded, laws).smooth_at_lag(lag, posterior)

    done = seeded.part(0, count, pasts[1])
    stop = done.filter().trail(laws.log_predicted(done.steps))[2]
    return Bridge.of(model, Sequences(rows[:count]), pasts[0]).log_densities()[1], done.after(stop)
