from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy.io import loadmat

from tests.holders import hold  # noqa: F401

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
    """``yale(seed)`` gives (train, labels, test, labels), with 58 and 6 photos a subject."""
    images = loadmat(shared_data / "faces" / "Yale_data.mat")["Images"]
    rows, labels = images.transpose(3, 2, 0, 1).reshape(38 * 64, -1), np.arange(38).repeat(64)

    def split(seed):
        places = np.random.default_rng(seed).permuted(np.tile(np.arange(64), (38, 1)), axis=1)
        held = places.ravel() < 6
        return rows[~held], labels[~held], rows[held], labels[held]

    return split


@pytest.fixture(scope="session")
def optdigits(shared_data):
    train, test = (
        np.loadtxt(shared_data / "digits" / f"optdigits.{end}", delimiter=",")
        for end in ("tra", "tes")
    )
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
