"""What learning needs to know about each emission family, given a sample of the data.

Parameters here are raw tables of shape (K, ...), with states or windows along the other axes. Everything is relative
to the data's own location and scale, so that a fit does not depend on its units.
"""

from hmmfast.learning.families.base import LARGEST_VALUE, LEAST_PROBABILITY, Family, family_of

__all__ = ["LARGEST_VALUE", "LEAST_PROBABILITY", "Family", "family_of"]
