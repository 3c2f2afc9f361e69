"""Costs, slopes and optimality conditions written straight from the definitions, apart from the library's own."""

import numpy as np

from hmmfast import continuous as ct

EPSILON = np.finfo(float).eps


def cost(noise, r):
    r = np.abs(r)
    match noise:
        case None:
            return 0 * r
        case ct.Normal(scale):
            return (r / scale) ** 2 / 2
        case ct.Laplace(scale):
            return r / scale
        case ct.Huber(scale, delta):
            return np.where(r / scale <= delta, (r / scale) ** 2 / 2, delta * (r / scale - delta / 2))
        case ct.PowerExponential(power, scale):
            return (r / scale) ** power
        case ct.LightTailedNormal(c, power):
            return r**2 * (1 + c * r**power)


def slope(noise, r):
    match noise:
        case None:
            return 0 * r
        case ct.Normal(scale):
            return r / scale / scale
        case ct.Laplace(scale):
            return np.sign(r) / scale
        case ct.Huber(scale, delta):
            return np.clip(r / scale, -delta, delta) / scale
        case ct.PowerExponential(power, scale):
            return power * np.sign(r) * np.abs(r / scale) ** (power - 1) / scale
        case ct.LightTailedNormal(c, power):
            return r * (2 + c * (2 + power) * np.abs(r) ** power)


def path_cost(model, y, x):
    steps = cost(model.state_noise, x[1:] - model.a * x[:-1]).sum()
    return cost(model.initial, x[0]) + steps + np.nansum(cost(model.observation_noise, y - model.b * x))


def is_optimal(model, y, x, tolerance=1e-10):
    """Whether there are subgradients that balance at every state, once each residual may move by `tolerance`.

    The forces u of the steps must satisfy u_t = a u_(t+1) - (force of observation t), with none after the end.
    """

    def slopes(noise, state, target, unit=1):
        slack = unit * tolerance + 64 * EPSILON * (np.abs(state) + np.abs(target)) + 1e-305
        low, high = slope(noise, state - target - slack), slope(noise, state - target + slack)
        return np.nan_to_num([low - 1e-10 * np.abs(low), high + 1e-10 * np.abs(high)])

    first = slopes(model.initial, x[:1], 0)
    steps = np.hstack([first, slopes(model.state_noise, x[1:], model.a * x[:-1])]).T.tolist()
    observed = np.sort(model.b * slopes(model.observation_noise, model.b * x, y, abs(model.b)), axis=0).T.tolist()
    low = high = 0.0
    for (step_low, step_high), (observed_low, observed_high) in zip(steps[::-1], observed[::-1], strict=True):
        low, high = sorted((model.a * low, model.a * high))
        low, high = max(low - observed_high, step_low), min(high - observed_low, step_high)
        if low > high:
            return False
    return bool(np.isfinite(x).all())


KINDS = ("normal", "laplace", "huber", "soft power", "steep power", "light tailed")


def random_noise(kind, rng, spread=1.0):
    scale = float(10 ** rng.uniform(-spread, spread))
    match kind:
        case "flat":
            return None
        case "normal":
            return ct.Normal(scale)
        case "laplace":
            return ct.Laplace(scale)
        case "huber":
            return ct.Huber(scale, 10 ** rng.uniform(-1.5, 1))
        case "soft power":
            return ct.PowerExponential(rng.uniform(1.01, 2), scale)
        case "steep power":
            return ct.PowerExponential(rng.uniform(2, 6), scale)
        case "light tailed":
            return ct.LightTailedNormal(scale, rng.uniform(0, 3))


def random_model(rng, step, observation, first=None, spread=1.0):
    a = rng.choice([1, 1, 1, -1, 0, 0.5, 2, 1e-9, 0.999, 1.001, rng.uniform(-1, 1), rng.uniform(-3, 3)])
    b = rng.choice([1, 1, -1, rng.uniform(0.1, 3), -rng.uniform(0.1, 3)])
    kinds = step, observation, first or rng.choice(["flat", "flat", step, *KINDS])
    return ct.LinearModel(a, b, *(random_noise(kind, rng, spread) for kind in kinds))


def random_observations(rng, n, gaps=True):
    """Noise, walks, levels, ties, ramps or outliers, often with gaps."""
    noise = rng.normal(size=n)
    y = [
        3 * noise,
        np.cumsum(noise),
        np.repeat(rng.normal(0, 4, n), rng.integers(1, 40, n))[:n] + noise / 2,
        np.round(2 * noise),
        np.linspace(*rng.normal(0, 5, 2), n),
        noise * np.where(rng.random(n) < 0.1, 30, 1),
    ][rng.integers(6)]
    if gaps and rng.random() < 0.5:
        y[np.repeat(rng.random(n) < 0.25, rng.integers(1, 5, n))[:n]] = np.nan
    return y
