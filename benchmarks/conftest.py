import timeit

import pytest

from benchmarks import measure
from benchmarks.jobs import DEFAULT, OURS

ROWS, FACTS, SCALINGS = [], {}, []
_PORTABLE_GROUPS = ("classify", "pca")


def pytest_addoption(parser):
    parser.addoption("--small", action="store_true", help="check each answer once, on few rows")
    parser.addoption("--publish", action="store_true", help="write the results into the docs")
    parser.addoption("--portable", action="store_true", help="classify and PCA, with one peer")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--portable"):
        prefixes = tuple(f"test_case[{group}: " for group in _PORTABLE_GROUPS)
        items[:] = [item for item in items if item.name.startswith(prefixes)]


@pytest.fixture
def small(request):
    return request.config.getoption("--small")


@pytest.fixture
def size(small):
    return lambda rows: min(rows, max(600, rows // 50)) if small else rows


@pytest.fixture
def facts():
    """Results other than ratios, by title."""
    return FACTS


@pytest.fixture
def scalings():
    """The rows of the table of more cores."""
    return SCALINGS


@pytest.fixture
def compare(benchmark, small, pytestconfig):
    """Checks our answer to a job and, unless the run is small, times it beside the peers."""

    def run(group, name, job, seconds=1.0):
        ours = job.calls[OURS]
        error = job.error(ours())
        assert error <= job.tolerance
        if small:
            return
        peers = [peer for peer in job.installed() if peer != OURS]
        if pytestconfig.getoption("--portable"):
            peers = [DEFAULT] if DEFAULT in peers else peers  # it has no `covariance`
            seconds /= 2
        timings = {peer: measure.time_peer(job, peer, seconds) for peer in peers}
        measure.settle()
        loops, rounds = measure.repetitions(timeit.timeit(ours, number=1), seconds)
        benchmark.pedantic(ours, iterations=loops, rounds=rounds)
        timings[OURS] = measure.Timing(benchmark.stats.stats.min, error)
        from benchmarks import report

        ROWS.append(
            report.Row(
                group, name, timings, measure.fastest_peer(job, timings), measure.peak_bytes(ours)
            )
        )
        benchmark.extra_info.update({peer: timing._asdict() for peer, timing in timings.items()})

    return run


def pytest_terminal_summary(terminalreporter, config):
    if not (ROWS or FACTS or SCALINGS):
        return
    from benchmarks import report  # late: it needs internals that an older revision may lack

    sections = report.sections(ROWS, FACTS, SCALINGS)
    for name, text in sections.items():
        terminalreporter.section(name)
        terminalreporter.write_line(text)
    if config.getoption("--publish") and not config.getoption("--small"):
        report.publish(sections, ROWS)
