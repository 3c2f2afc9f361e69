import pytest
import sklearn.cluster  # noqa: F401  (loads the OpenMP library that is limited below)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_openmp_thread():
    """On a busy machine, scikit-learn's threads spend far longer waiting for each other than working."""
    with threadpool_limits(1, "openmp"):
        yield


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning"))  # hmmlearn on NumPy 2.5
