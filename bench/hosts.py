"""The same model in hmmlearn, in its scaled mode."""

from hmmlearn import hmm

import hmmfast as hf


def hmmlearn_model(model: hf.HMM) -> hmm.BaseHMM:
    """For one column."""
    emission, options = model.emission, {"implementation": "scaling", "init_params": ""}
    if isinstance(emission, hf.Gaussian):
        # Its absolute prior would swamp data in small units.
        peer = hmm.GaussianHMM(model.n_states, "diag", covars_prior=0, **options)
        peer.means_, peer.covars_, peer.n_features = emission.means[:, None].copy(), emission.variances[:, None], 1
    elif isinstance(emission, hf.Poisson):
        peer = hmm.PoissonHMM(model.n_states, **options)
        peer.lambdas_, peer.n_features = emission.rates[:, None].copy(), 1
    else:
        peer = hmm.CategoricalHMM(model.n_states, **options)
        peer.emissionprob_, peer.n_features = emission.probs.copy(), emission.probs.shape[1]
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition.copy()
    return peer
