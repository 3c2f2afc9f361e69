"""The built-in families. A line here makes one known to `hmmfast`, `fit`, saved files and the command line."""

from hmmfast.emissions.autoregressive import Autoregressive as Autoregressive
from hmmfast.emissions.bernoulli import Bernoulli as Bernoulli
from hmmfast.emissions.beta import Beta as Beta
from hmmfast.emissions.categorical import Categorical as Categorical
from hmmfast.emissions.distribution import Distribution as Distribution
from hmmfast.emissions.gamma import Gamma as Gamma
from hmmfast.emissions.gamma import LogNormal as LogNormal
from hmmfast.emissions.gamma import Weibull as Weibull
from hmmfast.emissions.gaussian import Gaussian as Gaussian
from hmmfast.emissions.hamilton import Hamilton as Hamilton
from hmmfast.emissions.independent import Independent as Independent
from hmmfast.emissions.mixture import GaussianMixture as GaussianMixture
from hmmfast.emissions.multinomial import Multinomial as Multinomial
from hmmfast.emissions.multivariate import MultivariateGaussian as MultivariateGaussian
from hmmfast.emissions.negative_binomial import NegativeBinomial as NegativeBinomial
from hmmfast.emissions.poisson import Poisson as Poisson
from hmmfast.emissions.precomputed import Precomputed as Precomputed
from hmmfast.emissions.student_t import StudentT as StudentT
from hmmfast.emissions.von_mises import VonMises as VonMises
from hmmfast.emissions.zero_inflated import ZeroInflated as ZeroInflated
