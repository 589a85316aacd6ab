"""``python -m benchmarks.fit_costs [--small]``: measure the rates behind the two cost models.

Each step that the models price is timed on random shapes, on one thread. Its rates are fitted by
non-negative least squares on relative error, and printed beside those in
fastpca/runtime/machine.py. Nothing is written. Use an idle machine, and before changing the table
try a second `--seed`: terms that grow alike can trade off against each other.

The formulas are not repeated here. A rate's term is found by doubling the rate in the model.

These entries of the table are not fitted, and keep their values:

- `fit.step_overhead` and `search.tree_overhead`, as no entry point runs those steps alone;
- `fit.serial_penalty`, `fit.eigensolver_penalty` and `fit.reference_flops_per_nanosecond`, which
  are conventions;
- `search.clustering_overhead`, `search.grouping_per_row` and `search.grouping_per_cell`;
- the thresholds `fit.largest_lapack_side`, `fit.largest_full_lapack_side`,
  `fit.reduction_uncached_side` and `search.insertion_most_neighbors`;
- `search.scan_extra_columns` and `search.distance_extra_columns`, which multiply other rates;
- the small terms beside a Gram matrix's products: `fit.packing_per_cell`, `fit.merging_per_entry`,
  `fit.expanding_per_cell`, `fit.sparse_gram_per_cell`, `fit.sparse_gram_per_pair`,
  `fit.sparse_gram_per_entry` and `fit.qr_products_per_nanosecond`;
- those beside an index's scan, which cannot be timed apart from it: `search.tree_per_coding`,
  `search.index_overhead`, `search.search_overhead`, `search.query_overhead`, `search.neighbor`,
  `search.neighbor_per_cell`, `search.candidate`, `search.crowded_candidate`,
  `search.candidate_per_cell`, `search.byte_saving_per_cell` and `search.fewest_scanned_queries`;
- `fit.blas_copy_per_cell`, which counts only where BLAS takes the products;
- `search.sorting_in_pairs`, `search.brief_search` and `search.all_brief_searches`;
- those of the sparse index: `search.posting`, `search.sifting`, `search.sifting_per_touched`,
  `search.sifting_per_point`, `search.finishing` and `search.finishing_per_cell`;
- whichever of `search.scan_per_word` and `search.scan_per_cell` this CPU does not use.
"""

import argparse
import functools
import math
import operator
import timeit
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.optimize
import scipy.sparse
from threadpoolctl import threadpool_limits

import fastpca
from fastpca.blocks import arithmetic
from fastpca.blocks.affine import Affine
from fastpca.blocks.scatter import Precision
from fastpca.kernels.tiles.dot import INT8, INT16
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE
from fastpca.runtime.pool import Threads
from fastpca.search import search_costs
from fastpca.search.metrics import parse_metric
from fastpca.solvers import fit_costs, symmetric
from fastpca.solvers.request import Wanted

SPEEDS = {"flops_per_lane", "fit.bytes_per_nanosecond"}  # these divide a cost; the rest multiply
TOLERANCE = 1e-8
SMALL_SPREAD = 2  # with --small, a size is at most this many times its least
TREELESS_POINTS = (1500, 4000)  # too few to be worth a tree, at the widths below
TREELESS_COLUMNS = (32, 400)


class Case(NamedTuple):
    """One step on one shape."""

    run: Callable[[], object]
    predict: Callable[[], float]  # ns on one thread, by the model
    overheads: tuple[float, ...] = ()  # sizes of the call's other work, fitted but not reported


class Shapes:
    """Random sizes and data."""

    def __init__(self, seed, small):
        self.random = np.random.default_rng(seed)
        self.small = small

    def size(self, least, most):
        """Uniform on a log scale."""
        if self.small:
            most = min(most, SMALL_SPREAD * least)
        return round(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def matrix(self, rows, columns, dtype=np.float64):
        return self.random.standard_normal((rows, columns), dtype)

    def gram_matrix(self, side):
        data = self.matrix(2 * side, side)
        return data.T @ data


def all_eigenpairs(shapes):
    side = shapes.size(40, 1500)
    matrix = shapes.gram_matrix(side)
    return Case(
        lambda: np.linalg.eigh(matrix),
        lambda: fit_costs.eigh_cost(side) / MACHINE.fit.serial_penalty,
    )


def leading_eigenpairs(shapes):
    side = shapes.size(100, 3000)
    count = shapes.size(2, side // 3)
    matrix = shapes.gram_matrix(side)
    return Case(
        lambda: symmetric.eigenpairs(matrix, Wanted(count, TOLERANCE)),
        lambda: fit_costs.direct_cost(side, count) / MACHINE.fit.eigensolver_penalty,
    )


def dense_product(shapes):
    side = shapes.size(100, 4000)
    rows = shapes.size(500_000, 30_000_000) // side
    width = shapes.size(8, 64)
    precision = shapes.choice(Precision.SINGLE, Precision.DOUBLE)
    data = shapes.matrix(rows, side, shapes.choice(np.float32, np.float64))
    centering = Affine(data.mean(axis=0, dtype=np.float64))
    vectors = shapes.matrix(side, width)
    problem = fit_costs.Problem(rows, side, width, TOLERANCE, data.itemsize)
    return Case(
        lambda: arithmetic.normal_product(data, centering, vectors, precision),
        lambda: fit_costs.step_cost(problem, precision, width),
    )


def sparse_product(shapes):
    rows = shapes.size(10_000, 200_000)
    side = shapes.size(500, 10_000)
    density = shapes.size(2, 60) / side
    data = scipy.sparse.random_array((rows, side), density=density, format="csr", rng=shapes.random)
    centering = Affine(data.mean(axis=0))
    vectors = shapes.matrix(side, fit_costs.BLOCK)
    problem = fit_costs.Problem(rows, side, 1, TOLERANCE, data.dtype.itemsize, stored=data.nnz)
    return Case(
        lambda: arithmetic.normal_product(data, centering, vectors, Precision.DOUBLE),
        lambda: fit_costs.step_cost(problem, Precision.DOUBLE),
    )


def deflation(shapes):
    side = shapes.size(50, 600)
    rows = shapes.size(300_000, 10_000_000) // side
    known = shapes.size(2, side // 2)
    data = shapes.matrix(rows, side)
    centering = Affine(data.mean(axis=0))
    components = np.linalg.qr(shapes.matrix(side, known)).Q.T

    def predict():
        whole = fit_costs.deflation_cost(rows, side, known, 1, TOLERANCE)
        return whole - fit_costs.eigenpairs_cost(side, 1, TOLERANCE)

    return Case(lambda: arithmetic.residual_scatter(data, centering, components), predict)


def brute_force(shapes):
    """No index is built for a single query, for a k of over half the points, or for Manhattan
    distances in many dimensions. Each brings out different terms."""
    count = shapes.size(1000, 20_000)
    columns = shapes.size(40, 600)
    queries = shapes.size(40, 400)
    k = shapes.size(1, 100)
    name = "euclidean"
    match shapes.choice("one query", "large k", "manhattan"):
        case "one query":
            queries = 1
        case "large k":
            k = shapes.size(50, 400)
            count = 2 * k - 1
            queries *= 10
        case "manhattan":
            name = "manhattan"
            columns = shapes.size(300, 600)
    points = shapes.matrix(count, columns)
    asked = shapes.matrix(queries, columns)
    metric = parse_metric(name, 2)
    return Case(
        lambda: fastpca.knn(points, asked, k, name, n_jobs=1),
        lambda: search_costs.exhaustive_cost(points.shape, queries, k, metric),
        overheads=(1,),
    )


def coding(shapes):
    points = shapes.matrix(shapes.size(*TREELESS_POINTS), shapes.size(*TREELESS_COLUMNS))
    return Case(
        lambda: fastpca.NearestNeighbors(n_jobs=1, copy=False).fit(points),
        lambda: search_costs.coding_cost(points.shape),
        overheads=(1,),
    )


def scan(shapes):
    points = shapes.matrix(shapes.size(*TREELESS_POINTS), shapes.size(*TREELESS_COLUMNS))
    asked = shapes.matrix(shapes.size(200, 4000), points.shape[1])
    model = fastpca.NearestNeighbors(n_neighbors=1, n_jobs=1).fit(points)
    kind = INT8 if TARGET.has_byte_dot else INT16  # what the plan chooses for Gaussian data
    return Case(
        lambda: model.kneighbors(asked),
        lambda: len(asked) * search_costs.scan_cost(points.shape, kind),
        overheads=(1, len(asked), asked.size),
    )


# Each step, and the entries of the table that are fitted to its timings.
STEPS = {
    all_eigenpairs: ["fit.eigh_per_cell", "fit.eigh_flops"],
    leading_eigenpairs: [
        "fit.reduction_per_cell",
        "fit.reduction_per_cube",
        "fit.reduction_slowdown",
        "fit.vector_per_entry",
        "fit.vector_per_cell",
        "fit.vector_per_pair",
    ],
    dense_product: ["flops_per_lane", "fit.bytes_per_nanosecond", "fit.centering_per_cell"],
    sparse_product: ["fit.sparse_per_stored_cell", "fit.sparse_per_row"],
    deflation: ["fit.deflation_per_cell"],
    brute_force: [
        "search.distance_per_cell",
        "search.reading_per_point",
        "search.reading_per_point_cell",
        "search.reading_per_query_cell",
        "search.insertion",
        "search.insertion_per_neighbor",
    ],
    coding: ["search.coding_per_point", "search.coding_per_cell"],
    scan: ["search.scan_per_word" if TARGET.has_byte_dot else "search.scan_per_cell"],
}


def table_value(name):
    return operator.attrgetter(name)(MACHINE)


@contextmanager
def scaled_rate(name, factor):
    """Make the cost models see one entry of the table times `factor`."""
    with ExitStack() as stack:
        if name == "flops_per_lane":  # the models see it only through this function
            rate = fit_costs.flops_per_nanosecond
            patch = mock.patch.object(
                fit_costs, "flops_per_nanosecond", lambda kind: factor * rate(kind)
            )
        else:
            group, field = name.split(".")
            rates = getattr(MACHINE, group)._replace(**{field: factor * table_value(name)})
            model = fit_costs if group == "fit" else search_costs
            patch = mock.patch.object(model, "MACHINE", MACHINE._replace(**{group: rates}))
        stack.enter_context(patch)
        search_costs.exhaustive_cost.cache_clear()
        stack.callback(search_costs.exhaustive_cost.cache_clear)
        yield


def term(case, name):
    """The part of a case's predicted time that is due to one rate."""
    with scaled_rate(name, 0.5 if name in SPEEDS else 2):
        with_term_doubled = case.predict()
    return with_term_doubled - case.predict()


def best_time(case, repeats):
    """In ns. The first call, which may compile, is not counted."""
    case.run()
    return 1e9 * min(timeit.repeat(case.run, number=1, repeat=repeats))


def fit_rates(cases, names, measure):
    """The rates that best explain the measured times, and the RMS relative error that is left."""
    rows = []
    targets = []
    for case in cases:
        time = measure(case)
        terms = [term(case, name) for name in names]
        unfitted = case.predict() - sum(terms)
        # Dividing each equation by its time makes the errors relative.
        rows.append(np.array([*terms, *case.overheads]) / time)
        targets.append((time - unfitted) / time)
    matrix = np.array(rows)
    lengths = np.linalg.norm(matrix, axis=0)  # the columns' scales differ by many decades
    solution, residual = scipy.optimize.nnls(matrix / lengths, np.array(targets))
    factors = solution / lengths
    rates = {}
    for name, factor in zip(names, factors[: len(names)], strict=True):
        if name in SPEEDS:
            factor = 1 / factor if factor else math.inf
        rates[name] = factor * table_value(name)
    return rates, residual / math.sqrt(len(rows))


def main(arguments=None):
    parser = argparse.ArgumentParser(description="Measure the rates behind the cost models.")
    parser.add_argument("--small", action="store_true", help="only check that every step runs")
    parser.add_argument("--seed", type=int, default=0, help="for the random shapes")
    options = parser.parse_args(arguments)
    shapes = Shapes(options.seed, options.small)
    count = 8 if options.small else 40
    measure = functools.partial(best_time, repeats=1 if options.small else 3)
    print(f"{'Instruction set: ' + TARGET.name:36}{'table':>12}{'measured':>12}")
    with threadpool_limits(1), Threads(1):
        for step, names in STEPS.items():
            cases = (step(shapes) for _ in range(count))  # lazily, to hold few arrays at once
            rates, error = fit_rates(cases, names, measure)
            print(f"{step.__name__.replace('_', ' ')}, fitted to within {error:.0%}")
            for name, rate in rates.items():
                print(f"  {name:34}{table_value(name):12.3g}{rate:12.3g}")


if __name__ == "__main__":
    main()
