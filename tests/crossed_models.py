"""Every kind of chain and of family, and what a model of the two should give, by plain loops."""

import itertools

import numpy as np
from scipy import linalg, special, stats

import hmmfast as hf

CHAINS = ("constant", "linear", "linear from initial", "linear initial", "rates", "rates from initial")
ON = ["u", "v"]


def inputs_for(length, seed=0):
    rng = np.random.default_rng(seed)
    return {"u": rng.normal(size=length), "v": rng.random(length), "time": rng.exponential(size=length).cumsum()}


def linear(intercepts, rng, on=ON, size=0.3):
    intercepts = np.asarray(intercepts, float)
    return hf.Linear(intercepts, size * rng.normal(size=(*intercepts.shape, len(on))), on=on)


def chain_of(kind, n, rng):
    """The transition and the initial law."""
    matrix = 0.8 * np.eye(n) + 0.2 * rng.dirichlet(np.full(n, 5.0), n)
    law = rng.dirichlet(np.full(n, 5.0))
    if kind == "constant":
        return matrix, None
    if kind == "linear initial":
        return matrix, linear(np.log(law), rng, ["v"], 1)
    transition = hf.Rates(matrix - np.eye(n), on="time") if "rates" in kind else linear(np.log(matrix), rng, size=0.6)
    return transition, law if "initial" in kind else None


def _probs(n, rng):
    return 0.8 * np.eye(4)[np.arange(n) % 4] + 0.2 * rng.dirichlet(np.full(4, 5.0), n)


def _vector(steps, rng):
    n = len(steps)
    return hf.Autoregressive(np.outer(steps, [3, -2]), 0.2 * rng.normal(size=(n, 1, 2, 2)), [np.eye(2) + 0.3] * n)


# Each takes the numbers from 0 to N - 1.
FAMILIES = {
    "gaussian": lambda i, rng: hf.Gaussian(3 * i, 1 + i / 2),
    "poisson": lambda i, rng: hf.Poisson(1 + 8 * i),
    "categorical": lambda i, rng: hf.Categorical(_probs(len(i), rng)),
    "bernoulli": lambda i, rng: hf.Bernoulli(0.1 + 0.8 * (i[:, None] == np.arange(4) % len(i))),
    "negative_binomial": lambda i, rng: hf.NegativeBinomial(2 + 20 * i, 3 + i),
    "student_t": lambda i, rng: hf.StudentT(4 * i, 1 + i / 4, 4 + i),
    "gamma": lambda i, rng: hf.Gamma(6.0**i, 3 + i),
    "weibull": lambda i, rng: hf.Weibull(6.0**i, 2 + i / 4),
    "log_normal": lambda i, rng: hf.LogNormal(3 * i, 1 + i / 2),
    "beta": lambda i, rng: hf.Beta((0.5 + i) / len(i), 15 + i),
    "von_mises": lambda i, rng: hf.VonMises(4 * i / len(i) - 1, 4 + i),
    "zero_inflated_gamma": lambda i, rng: hf.ZeroInflated(0.1 + 0.03 * i, hf.Gamma(6.0**i, 3 + i)),
    "multivariate_gaussian": lambda i, rng: hf.MultivariateGaussian(np.outer(i, [3, -2]), [np.eye(2) + 0.3] * len(i)),
    "gaussian_mixture": lambda i, rng: hf.GaussianMixture(
        [[0.4, 0.6]] * len(i), (9 * i[:, None] + [0, 4])[:, :, None], np.ones((len(i), 2, 1))
    ),
    "multinomial": lambda i, rng: hf.Multinomial(_probs(len(i), rng), 3),
    "autoregressive": lambda i, rng: hf.Autoregressive(3 * i, 0.3 - 0.2 * i[:, None], 1 + i / 2),
    "vector autoregression": _vector,
    "hamilton": lambda i, rng: hf.Hamilton(3 * i, [0.4, -0.2], 1.0),
    "switching hamilton": lambda i, rng: hf.Hamilton(3 * i, (0.5 - 0.3 * i)[:, None], 1 + i / 2),
    "regression": lambda i, rng: hf.Gaussian(linear(3 * i, rng), 1 + i / 2),
    "glm": lambda i, rng: hf.Bernoulli(linear(4 * i - 2, rng, ["u"], 1)),
    "linear categorical": lambda i, rng: hf.Categorical(linear(np.log(_probs(len(i), rng)), rng)),
    "mixed": lambda i, rng: hf.Independent(
        hf.Gamma(linear(2 * i, rng, ["v"]), 3 + i), hf.Autoregressive(3 * i, 0.3 - 0.2 * i[:, None], 1 + i / 2)
    ),
    "scipy": lambda i, rng: hf.Distribution(stats.gumbel_r, loc=4.0 * i, scale=1 + i / 2),
}


def model_of(chain, family, n=2, seed=0):
    rng = np.random.default_rng(seed)
    transition, initial = chain_of(chain, n, rng)
    return hf.HMM(transition, FAMILIES[family](np.arange(float(n)), rng), initial)


# How `fit` is asked for those that it does not know by their own names.
_REQUESTS = {
    "vector autoregression": {"family": "autoregressive"},
    "hamilton": {"family": "hamilton", "order": 2},
    "switching hamilton": None,
    "regression": {"family": "gaussian", "on": {"means": ON}},
    "glm": {"family": "bernoulli", "on": {"probs": ["u"]}},
    "linear categorical": {"family": "categorical", "on": {"probs": ON}},
    "mixed": {"family": {0: "gamma", 1: "autoregressive"}, "on": {"0.means": ["v"]}},
    "scipy": None,
}


def request_for(chain, family):
    """The keywords of a fit from a number of states, or None if it needs a start."""
    if (request := _REQUESTS.get(family, {"family": family})) is None:
        return None
    on = {"linear": {"transition": ON}, "linear from initial": {"transition": ON}, "linear initial": {"initial": ["v"]}}
    time = "time" if "rates" in chain else None
    return request | {"on": request.get("on", {}) | on.get(chain, {}), "time": time}


def given(model, inputs, rows=slice(None)):
    """The keyword for a call, if the model takes inputs."""
    return {"inputs": {name: column[rows] for name, column in inputs.items()}} if model.core.reader.inputs.keys else {}


def _softmax(parameter, inputs):
    x = np.column_stack([inputs[name] for name in parameter.on])
    return special.softmax(parameter.intercepts + np.einsum("...k,tk->t...", parameter.slopes, x), axis=-1)


def matrices_of(model, inputs):
    """Into each step."""
    if isinstance(model.transition, hf.Linear):
        return _softmax(model.transition, inputs)
    if isinstance(model.transition, hf.Rates):
        gaps = np.diff(inputs["time"], prepend=inputs["time"][0])
        return linalg.expm(model.transition.generator * gaps[:, None, None])
    return np.tile(model.transition, (len(inputs["time"]), 1, 1))


def first_law(model, inputs):
    if isinstance(model.initial, hf.Linear):
        return _softmax(model.initial, inputs)[0]
    if not model.core.is_stationary:
        return model.initial
    is_rates = isinstance(model.transition, hf.Rates)
    flows = model.transition.generator if is_rates else matrices_of(model, inputs)[0] - np.eye(model.n_states)
    law = linalg.null_space(flows.T, 1e-10)[:, 0]
    return law / law.sum()


def unrolled(model, y, inputs):
    """The first law, the matrices and the log-densities of an equivalent plain chain; and the state that each is."""
    law, matrices, emission = first_law(model, inputs), matrices_of(model, inputs), model.emission
    n = model.n_states
    if isinstance(getattr(emission, "probs", None), hf.Linear) and isinstance(emission, hf.Categorical):
        probs = _softmax(emission.probs, inputs)[np.arange(len(y)), :, np.nan_to_num(y).astype(int)]
        return law, matrices, np.where(np.isnan(y)[:, None], 0, np.log(probs)), np.arange(n)
    if not isinstance(emission, hf.Hamilton):
        takes_inputs = hf.HMM(np.full((n, n), 1 / n), emission)
        return law, matrices, emission.log_density(y, **given(takes_inputs, inputs)), np.arange(n)
    coefficients = np.atleast_2d(emission.coefficients)
    p = coefficients.shape[1]
    paths = np.array(list(itertools.product(range(n), repeat=p + 1)))  # with the present state first
    present = paths[:, 0]
    follows = (paths[:, None, :-1] == paths[None, :, 1:]).all(axis=2)
    lagged = np.column_stack([np.append(np.full(lag, np.nan), y)[: len(y)] for lag in range(p + 1)])
    deviations = lagged[:, None] - emission.means[paths]
    forecasts = (deviations[:, :, 1:] * np.broadcast_to(coefficients, (n, p))[present]).sum(axis=2)
    scales = np.sqrt(np.broadcast_to(emission.variances, n))[present]
    densities = np.nan_to_num(stats.norm.logpdf(deviations[:, :, 0], forecasts, scales))
    has_stayed = (paths == present[:, None]).all(axis=1)
    return law[present] * has_stayed, matrices[:, present][:, :, present] * follows, densities, present


def expected(model, y, inputs):
    """The results of inference, in logarithms throughout."""
    law, matrices, densities, states = unrolled(model, y, inputs)
    with np.errstate(divide="ignore"):
        first, moves = np.log(law), np.log(matrices)
    ahead, after, best = np.zeros((3, *densities.shape))
    ahead[0] = first
    for t in range(1, len(y)):
        ahead[t] = np.logaddexp.reduce((ahead[t - 1] + densities[t - 1])[:, None] + moves[t], axis=0)
        after[-1 - t] = np.logaddexp.reduce(moves[-t] + densities[-t] + after[-t], axis=1)
        best[-1 - t] = (moves[-t] + densities[-t] + best[-t]).max(axis=1)
    path = [(first + densities[0] + best[0]).argmax()]
    for t in range(1, len(y)):
        path.append((moves[t, path[-1]] + densities[t] + best[t]).argmax())
    shown = states[:, None] == np.arange(model.n_states)
    return {
        "log_likelihood": special.logsumexp(ahead[-1] + densities[-1]),
        "predicted": special.softmax(ahead, axis=1) @ shown,
        "filtered": special.softmax(ahead + densities, axis=1) @ shown,
        "posterior": special.softmax(ahead + densities + after, axis=1) @ shown,
        "states": states[path],
        "log_prob": (first + densities[0] + best[0]).max(),
    }
