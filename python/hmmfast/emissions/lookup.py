"""Finding a family in the registry, by its class's name or by the name that `fit` takes."""

import re

from hmmfast._util.checks import one_of
from hmmfast.emissions import registry, regression  # noqa: F401  (the latter declares the learner of a Linear)
from hmmfast.emissions.base import Emission
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.zero_inflated import inflating

BY_CLASS_NAME: dict[str, type[Family]] = {
    name: value for name, value in vars(registry).items() if isinstance(value, type)
}
BY_FAMILY_NAME = {kind.family_name: kind for kind in BY_CLASS_NAME.values() if kind.family_name is not None}
_INFLATED = (
    registry.Gamma,
    registry.Weibull,
    registry.LogNormal,
    registry.Beta,
    registry.Poisson,
    registry.NegativeBinomial,
)
BY_FAMILY_NAME |= {str(kind.family_name): kind for kind in map(inflating, _INFLATED)}


def named_family(name: object) -> type[Family]:
    if hasattr(name, "rvs"):
        from hmmfast.emissions.scipy_starts import scipy_kind  # which imports SciPy

        return scipy_kind(name)
    try:
        spelt = name.lower().replace("-", "_") if isinstance(name, str) else name
        return BY_FAMILY_NAME[one_of("family", spelt, tuple(BY_FAMILY_NAME))]
    except ValueError as error:
        raise ValueError(f"{error}; or give a family of scipy.stats, such as scipy.stats.gumbel_r") from None


def name_of(emission: Emission) -> str:
    """As `family=` would have it, also for a class that cannot be asked for by name."""
    if isinstance(emission, Family) and emission.family_name is not None:
        return emission.family_name
    return re.sub("(?<=.)(?=[A-Z])", "_", type(emission).__name__).lower()


def checked_options(kind: type[Family], options: Options) -> Options:
    """With the family's defaults in place. An option of another family is refused."""
    for option, value in options._asdict().items():
        if option not in kind.option_names and value is not None and value is not False:
            owners = [name for name, other in BY_FAMILY_NAME.items() if option in other.option_names]
            whose = f"the {owners[0]} family" if len(owners) == 1 else f"the families {', '.join(owners)}"
            raise ValueError(f"{option} is for {whose}, but family is {kind.family_name!r}")
    return kind.checked_options(options)
