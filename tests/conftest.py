import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("HMMFAST_TEST_DATA")
    if not folder:
        pytest.skip("HMMFAST_TEST_DATA is unset")
    return Path(folder)


@pytest.fixture(scope="session")
def phage(data_folder):
    return "".join((data_folder / "lambda_virus.fa").read_text().splitlines()[1:])


@pytest.fixture
def rng():
    return np.random.default_rng(1)
