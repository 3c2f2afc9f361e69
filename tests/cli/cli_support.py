import numpy as np

import hmmfast as hf

LEVELS = hf.HMM([[0.9, 0.1], [0.15, 0.85]], hf.Gaussian([0.0, 2.0], [1.0, 0.7]), columns=["value"])
BASES = hf.HMM(
    [[0.98, 0.02], [0.02, 0.98]], hf.Categorical([[0.4, 0.1, 0.12, 0.38], [0.1, 0.41, 0.39, 0.1]], "ACGT"), [0.5, 0.5]
)


def series(length, seed=0):
    return LEVELS.sample(length, rng=seed).observations.round(4)


def segments_of(model, sequences, separator=",", header="sequence,start,end,state\n"):
    """What the command should print for a dict of named sequences."""
    return header + "".join(
        separator.join([name, str(start), str(end), str(state)]) + "\n"
        for name, y in sequences.items()
        for _, start, end, state in model.viterbi(y).segments()
    )


def table(values, header="step,value"):
    return header + "\n" + "".join(f"{t},{'' if np.isnan(y) else y}\n" for t, y in enumerate(values))
