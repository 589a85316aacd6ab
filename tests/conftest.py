import functools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.holders import hold  # noqa: F401
from tests.samples import yale_split

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which may not be redistributed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def _search_on_kernels(monkeypatch):
    """Whether a tiny search uses NumPy depends on what ran before it; tests should not."""
    monkeypatch.setattr("fastpca.search.block._ColdStart.cells_left", 0)


@pytest.fixture(scope="session")
def yale(shared_data):
    """``yale(seed)`` gives a split."""
    return functools.partial(yale_split, shared_data / "faces" / "Yale_data.mat")


@pytest.fixture(scope="session")
def optdigits(shared_data):
    train, test = (
        np.loadtxt(shared_data / "digits" / f"optdigits.{end}", delimiter=",")
        for end in ("tra", "tes")
    )
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
