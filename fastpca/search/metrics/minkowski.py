"""The p-norms of the difference between two rows."""

import dataclasses
import math

from fastpca.blocks.array_types import Array
from fastpca.blocks.containers import namespace
from fastpca.kernels.knn.exact_distance import SAFE_HIGH, SAFE_LOW
from fastpca.kernels.knn.formula import Overlap, Reduction, Root, Term, compose
from fastpca.search.metrics.metric import LARGEST_LOG_DISTORTION, Metric
from fastpca.search.metrics.row_sums import row_sums


class _Norm(Metric):
    """In d columns, the p-norm and the 2-norm differ by a factor of at most d^|1/p - 1/2|. The
    2-norm is the larger if p > 2."""

    def distortion(self, columns: int) -> float:
        return math.exp(min(LARGEST_LOG_DISTORTION, abs(2 / self.p - 1) * math.log(columns)))

    def to_pruning_radius(self, columns: int) -> float:
        return self.distortion(columns) if self.p > 2 else 1.0

    def _powers(self, differences: Array) -> Array:
        return abs(differences) ** self.p

    def _root(self, sums: Array) -> Array:
        return sums ** (1 / self.p)

    def measure(self, a: Array, b: Array) -> Array:
        xp = namespace(a)
        differences = a - b
        sums = row_sums(self._powers(differences))
        is_safe = (sums > SAFE_LOW) & (sums < SAFE_HIGH)
        if not xp.any(differences[~is_safe] != 0):  # equal rows have an unsafe sum of 0
            return self._root(sums)
        # As in the kernels, the other sums are taken again in units of the largest difference, and
        # term by term.
        unit = xp.max(xp.abs(differences), axis=-1)
        terms = self._powers(differences / unit[..., None])
        rescaled = self._root(sum(terms[..., j] for j in range(terms.shape[-1]))) * unit
        rescaled = xp.where((unit > 0) & (unit < math.inf), rescaled, unit)
        return xp.where(is_safe, self._root(sums), rescaled)


class Minkowski(_Norm):
    """Any power that has no class of its own."""

    name = "minkowski"
    aliases = ("p",)
    formula = compose(Term.POWER, Reduction.SUM, Root.PTH_ROOT)
    relative_cost = 4
    has_same_bits_in_numpy = False  # its powers round differently


class Euclidean(_Norm):
    name = "euclidean"
    aliases = ("l2",)
    formula = compose(Term.SQUARE, Reduction.SUM, Root.SQUARE_ROOT)
    ranks_as_euclidean = True
    overlap = Overlap.PRODUCT

    def _powers(self, differences: Array) -> Array:
        return differences * differences

    def _root(self, sums: Array) -> Array:
        return namespace(sums).sqrt(sums)


class SquaredEuclidean(_Norm):
    name = "sqeuclidean"
    formula = compose(Term.SQUARE, Reduction.SUM, Root.NONE)
    is_squared = True
    ranks_as_euclidean = True
    overlap = Overlap.PRODUCT

    def measure(self, a: Array, b: Array) -> Array:
        differences = a - b
        return row_sums(differences * differences)


@dataclasses.dataclass(frozen=True)
class Manhattan(_Norm):
    name = "manhattan"
    aliases = ("l1", "cityblock")
    formula = compose(Term.MAGNITUDE, Reduction.SUM, Root.NONE)
    overlap = Overlap.MINIMUM
    p: float = 1.0

    def measure(self, a: Array, b: Array) -> Array:
        return row_sums(abs(a - b))


@dataclasses.dataclass(frozen=True)
class Chebyshev(_Norm):
    name = "chebyshev"
    aliases = ("infinity",)
    formula = compose(Term.MAGNITUDE, Reduction.MAXIMUM, Root.NONE)
    p: float = math.inf

    def measure(self, a: Array, b: Array) -> Array:
        return namespace(a).max(abs(a - b), axis=-1)
