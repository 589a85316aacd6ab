"""Against PyTorch on CUDA. A small run without one forces CPU tensors down the same path."""

import pytest

import fastpca
from benchmarks import datasets, jobs
from fastpca.data import containers

torch = pytest.importorskip("torch")


@pytest.fixture
def on_device(small, monkeypatch):
    if not torch.cuda.is_available():
        if not small:
            pytest.skip("there is no CUDA device")
        monkeypatch.setattr(containers, "is_on_host", lambda array: False)
    return lambda array: torch.asarray(array, device="cuda" if torch.cuda.is_available() else "cpu")


def fetched(job, calls, small):
    """Fetching a result also waits for the device."""
    calls = {name: lambda call=call: call().cpu().numpy() for name, call in calls.items()}
    if small:
        assert all(job.error(call()) < 0.1 for call in calls.values())
    return job._replace(calls=calls, accurate_peers_only=False)


def test_pca(on_device, size, small, compare):
    host = datasets.decaying(size(1_000_000), 768)
    X, job = on_device(host), jobs.pca(host, 64)

    def low_rank(steps):
        return torch.pca_lowrank(X, 128, niter=steps)[1][:64] ** 2 / (len(X) - 1)

    steps = next(
        (each for each in (2, 3, 4, 6, 8, 12) if job.error(low_rank(each).cpu().numpy()) <= 1e-4),
        16,
    )
    calls = {
        jobs.OURS: lambda: fastpca.PCA(64).fit(X).explained_variance_,
        "pca_lowrank": lambda: low_rank(steps),
        "eigh": lambda: torch.linalg.eigh(torch.cov(X.T))[0].flip(0)[:64],
    }
    compare("gpu", "PCA 1,000,000×768 f32, k=64", fetched(job, calls, small))


def test_search(on_device, size, small, compare):
    hosts = datasets.gaussian(size(1_000_000), 128), datasets.gaussian(size(100_000), 128, seed=1)
    X, queries = map(on_device, hosts)
    calls = {
        jobs.OURS: lambda: fastpca.knn(X, queries, 10)[1],
        "cdist": lambda: torch.cat(
            [torch.cdist(part, X).topk(10, largest=False)[1] for part in queries.split(2048)]
        ),
    }
    compare(
        "gpu",
        "Search 1,000,000×128 f32, 100,000, k=10",
        fetched(jobs.search(*hosts, 10), calls, small),
    )
