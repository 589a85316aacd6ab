"""Start-up, memory, scale, and how near each kernel comes to the CPU's ceiling."""

import functools
import os
import signal
import threading
import time
import timeit

import numpy as np
import pytest

import fastpca
from benchmarks import datasets, measure, processes
from fastpca.blocks import arithmetic
from fastpca.blocks.affine import IDENTITY
from fastpca.blocks.scatter import Precision
from fastpca.kernels.linalg.multiply import Coming, Strips, multiply
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT8, INT16
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime import pool

KIND = INT8 if TARGET.has_byte_dot else INT16


def seconds(call):
    return measure.best_time(call, 0.5)[0]


@pytest.mark.parametrize(
    ("name", "script", "shape"),
    [
        ("Yale-sized job", processes.OUR_START, (2432, 2016)),
        ("Iris-sized job", processes.OUR_START, (150, 4)),
        ("`fastpca classify`, which also tunes", processes.OUR_COMMAND, (1797, 64)),
    ],
    ids=["Yale", "Iris", "command"],
)
def test_start_up(name, script, shape, small, facts, tmp_path):
    np.save(data := tmp_path / "X.npy", datasets.pixels(*shape))
    cold, *warm = (
        processes.process_seconds(script, data, tmp_path) for _ in range(2 if small else 4)
    )
    theirs = min(processes.process_seconds(processes.THEIR_START, data, tmp_path) for _ in warm)
    assert any(tmp_path.glob("fastpca-*")) == ("Iris" not in name)
    facts[f"A whole process, {name}"] = (
        f"{min(warm):.2f} s with a warm cache and {cold:.2f} s on the first run: "
        f"{min(warm) / theirs:.2f} and {cold / theirs:.2f} times scikit-learn's {theirs:.2f} s"
    )


@pytest.mark.parametrize(
    ("kind", "columns", "k"),
    [("gaussian", 3, 5), ("decaying", 128, 100), ("binary", 24, 10), ("pixels", 784, 5)],
)
def test_search_memory(kind, columns, k, size, small, facts):
    X = getattr(datasets, kind)(size(100_000 if columns > 3 else 1_000_000), columns)
    model = fastpca.NearestNeighbors(k).fit(X)
    each = model._searcher.held.build_index().indexed.nbytes / len(X)
    allowed = 2 * columns + 32
    beyond = measure.peak_bytes(lambda: model.kneighbors(X)) - len(X) * k * (
        12 + 4 * (X.dtype != "f4")
    )
    assert beyond <= 128e6
    assert each <= allowed or small or not TARGET.has_byte_dot
    facts[f"Search memory, {kind} {len(X):,}×{columns} against itself, k={k}"] = (
        f"index {each:.0f} bytes a point (limit {allowed}); "
        f"search {beyond / 1e6:.0f} MB beyond its result (limit 128)"
    )


def copies(rows, columns, distinct):
    return datasets.gaussian(distinct, columns)[np.arange(rows) % distinct]


def half_zero(rows):
    """The zeros have both signs."""
    return datasets.gaussian(rows, 3) * (np.arange(rows) % 2)[:, None]


def searching(metric):
    return lambda X: fastpca.knn(X, X, 5, metric)


def classifying(model):
    return lambda X: model.fit(X, X[:, 0] > 0).predict(X)


TIES = {
    "two values": (lambda rows: copies(rows, 3, 2), searching("euclidean")),
    "500 values of 64 features": (lambda rows: copies(rows, 64, 500), searching("euclidean")),
    "30 values, Manhattan": (lambda rows: copies(rows, 64, 30), searching("manhattan")),
    "signed zeros": (half_zero, searching("euclidean")),
    "zeros, cosine": (half_zero, searching("cosine")),
    "whole multiples, cosine": (
        lambda rows: (9 * copies(rows, 32, 5)).round() * (np.arange(rows) % 99)[:, None],
        searching("cosine"),
    ),
    "kneighbors()": (
        lambda rows: copies(rows, 3, 2),
        lambda X: fastpca.NearestNeighbors().fit(X).kneighbors(),
    ),
    "KNeighborsClassifier": (
        lambda rows: copies(rows, 3, 2),
        classifying(fastpca.KNeighborsClassifier()),
    ),
    "PCAClassifier": (lambda rows: copies(rows, 20, 7), classifying(fastpca.PCAClassifier(5))),
}


def growth(job, little, much):
    """The seconds that a job takes on each of two inputs, once its kernels are loaded."""
    job(little)
    return [
        min(timeit.repeat(functools.partial(job, each), number=1, repeat=3))
        for each in (little, much)
    ]


@pytest.mark.parametrize("name", TIES)
def test_ties_take_linear_time(name, size, small, facts):
    make, job = TIES[name]
    rows = size(360_000)
    short, long = growth(job, make(rows // 8), make(rows))
    assert small or long < 20 * short  # quadratic time would be 64 times as long
    facts[f"Search among ties, {name}, {rows // 8:,} and {rows:,} rows against themselves"] = (
        f"{short * 1e3:.0f} ms and {long * 1e3:.0f} ms"
    )


def test_tuning_with_many_classes(small, facts):
    def tune(classes):
        labels = np.arange(classes).repeat(3)
        fastpca.PCAClassifierCV([8], cv=2).fit(datasets.gaussian(len(labels), 8), labels)

    short, long = growth(tune, *((100, 200) if small else (5000, 100_000)))
    assert small or long < 4 * short  # both are tuned on as many rows
    facts["PCAClassifierCV with 5,000 and 100,000 classes of three rows"] = (
        f"{short:.2f} s and {long:.2f} s"
    )


@pytest.mark.parametrize("is_own", [False, True], ids=["queries", "training rows"])
@pytest.mark.parametrize("job", ["regression", "probabilities", "votes"])
def test_memory_of_wide_predictions(job, is_own, small, facts):
    rows, width = 2000 if small else 20_000, 800
    X = datasets.gaussian(rows, 8)
    if job == "regression":
        predict = fastpca.KNeighborsRegressor(50).fit(X, datasets.gaussian(rows, width)).predict
    elif job == "votes":
        predict = fastpca.KNeighborsClassifier(50).fit(X, datasets.pixels(rows, width)).predict
    else:
        predict = fastpca.KNeighborsClassifier(50).fit(X, np.arange(rows) % width).predict_proba
    peak = measure.peak_bytes(lambda: predict(None if is_own else X))
    beyond = peak - rows * width * (10 if job == "votes" else 4)  # class numbers, then labels
    assert beyond <= 128e6
    facts[f"{width} columns of {job} for {rows:,} {'training rows' if is_own else 'queries'}"] = (
        f"{beyond / 1e6:.0f} MB beyond the result (limit 128)"
    )


def test_memory_of_a_radius_for_each_row():
    X, radii = datasets.gaussian(100_000, 8), np.append(4, np.full(199, 0.01))
    model = fastpca.NearestNeighbors().fit(X)
    model.radius_neighbors(X[:1])  # which builds the index
    assert measure.peak_bytes(lambda: model.radius_neighbors(X[:200], radii)) <= 32e6


def test_a_radius_that_cannot_fit_is_refused_quickly(small, facts):
    X = datasets.gaussian(300_000 if small else 1_000_000, 3)
    model = fastpca.NearestNeighbors(radius=np.inf).fit(X)
    model.radius_neighbors(X[:1], 0)  # which loads the kernels
    start = time.perf_counter()
    with pytest.raises(MemoryError, match="smaller radius"):
        model.radius_neighbors(X)
    taken = time.perf_counter() - start
    assert small or taken < 5
    facts[f"Refusing every pair of {len(X):,} rows"] = f"{taken:.2f} s"


def test_ten_times_the_rows(size, facts, tmp_path):
    X, results = datasets.decaying(size(5_000_000), 100), []
    np.save(tmp_path / "X.npy", X)
    for rows in (len(X) // 10, len(X)):

        def fit(mapped=np.load(tmp_path / "X.npy", mmap_mode="r")[:rows]):  # noqa: B008
            return fastpca.PCA(10).fit(mapped)

        results.append((seconds(fit), measure.peak_bytes(fit) / 1e6))
    (short, little), (long, much) = results
    assert much < little + 8
    facts[f"PCA of a mapped file, {len(X) // 10:,} and {len(X):,} rows of 100"] = (
        f"{short * 1e3:.0f} ms and {long * 1e3:.0f} ms; {little:.1f} MB and {much:.1f} MB"
    )


def test_a_file_larger_than_the_memory_allowed(small, facts, tmp_path):
    path, rows = tmp_path / "X.npy", 3000 if small else 131_072
    X = np.lib.format.open_memmap(path, "w+", "f4", (10 * rows, 768))
    for part in range(10):
        X[part * rows : (part + 1) * rows] = datasets.decaying(rows, 768, seed=part)
    X.flush()
    (mapped, accuracy), (loaded, _) = (processes.classify_file(path, cap) for cap in (10**9, 0))
    path.unlink()
    assert accuracy == 1
    facts[f"PCAClassifier on a {X.nbytes / 1e9:.1f} GB file under a 1 GB cap"] = (
        f"{mapped:.2f} s, which is {loaded / mapped:.0%} of the speed in memory"
    )


def test_ctrl_c(facts):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    points, rows, waits = datasets.gaussian(500_000, 128), datasets.gaussian(20_000, 6000, "f8"), []
    for job in (
        lambda count: fastpca.knn(points[:count], points[:count], 10),
        lambda count: fastpca.covariance(rows[:count]),
    ):
        job(1000)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        due = time.perf_counter() + 0.5
        with pytest.raises(KeyboardInterrupt):
            any(job(None) is None for _ in range(1000))
        waits.append((time.perf_counter() - due) * 1e3)
    facts["Ctrl-C is answered in"] = (
        f"{waits[0]:.0f} ms in a search and {waits[1]:.0f} ms in a covariance"
    )


def ceiling(kind):
    """Operations a second of the tile alone, on every core, with its operands in L1."""
    lanes, steps = kind.lanes(TARGET), 2_000_000
    operand = Strips(np.zeros(4096, "u1"), TARGET.vector_bytes, 0, np.zeros(6 * lanes))

    def worker(queue):
        out = np.zeros((lanes, 6 * lanes))
        sizes = 6 * lanes, lanes, 6 * lanes, steps
        return multiply(kind, True)(operand, operand, out, *sizes, False, Coming(out, 0))

    cores = pool.usable_cores()
    return (
        2
        * cores
        * 6
        * lanes
        * lanes
        * steps
        * kind.depth
        / seconds(lambda: pool.run(worker, cores, 1e9))
    )


def test_share_of_the_ceiling(size, facts):
    X, thin = datasets.gaussian(size(40_000), 768), datasets.gaussian(768, 96)
    wide, whole, points = X.astype("f8"), datasets.pixels(*X.shape), X.reshape(-1, 128)
    index, gram = fastpca.NearestNeighbors(10).fit(points), X.size * 768
    for name, kind, operations, call in [
        ("Gram", FLOAT64, gram, lambda: arithmetic.scatter(wide, IDENTITY, Precision.DOUBLE)),
        ("Gram", FLOAT32, gram, lambda: arithmetic.scatter(X, IDENTITY, Precision.SINGLE)),
        (
            "Gram with rounding",
            INT16,
            gram,
            lambda: arithmetic.scatter(X, IDENTITY, Precision.COARSE),
        ),
        (
            "Gram of bytes",
            KIND,
            gram,
            lambda: arithmetic.scatter(whole, IDENTITY, Precision.DOUBLE),
        ),
        ("Projection", FLOAT64, 2 * X.size * 96, lambda: arithmetic.project(wide, IDENTITY, thin)),
        (
            "Projection",
            FLOAT32,
            2 * X.size * 96,
            lambda: arithmetic.project(X, IDENTITY, thin, dtype="f4"),
        ),
        (
            "Krylov step",
            FLOAT32,
            4 * X.size * 16,
            lambda: arithmetic.normal_product(X, IDENTITY, thin[:, :16], Precision.SINGLE),
        ),
        ("Scan", KIND, 2 * X.size * 2000, lambda: index.kneighbors(points[:2000])),
    ]:
        rate, most = operations / seconds(call), ceiling(kind)
        assert rate < 1.5 * most or size(10**6) < 10**6
        facts[f"{name}, {kind}"] = (
            f"{rate / 1e9:.0f} Gop/s, {rate / most:.0%} of the tile's {most / 1e9:.0f}"
        )
