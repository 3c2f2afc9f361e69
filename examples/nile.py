"""When did the Nile's flow change?

nile.csv holds the yearly flow at Aswan from 1871 to 1970, in 10^8 cubic metres. It is in the public domain, and
comes from Cobb, "The problem of the Nile", Biometrika 65 (1978), by way of statsmodels.
"""

from pathlib import Path

import numpy as np

import hmmfast as hf

years, flow = np.loadtxt(Path(__file__).with_name("nile.csv"), delimiter=",", skiprows=1, dtype=int, unpack=True)

result = hf.fit(flow, 2, family="gaussian")
print(result.summary(), end="\n\n")

posterior = result.model.smooth(flow).posterior
for _, start, end, state in result.model.viterbi(flow).segments():
    print(
        f"{years[start]}-{years[end - 1]}: state {state}, mean flow {flow[start:end].mean():.0f}, "
        f"mean posterior probability {posterior[start:end, state].mean():.3f}"
    )
