"""The building blocks of a distance: ``root(reduction(term(a[j], b[j]) for each column j))``.

A metric picks one of each with `compose`. It passes no code of its own, so all that shapes a
kernel stays in this package, which the cache's digest covers, and the three names identify it.
"""

import enum
from typing import NamedTuple


class Term(enum.StrEnum):
    """What one column contributes. `exact_distance.py` has the code of each."""

    SQUARE = enum.auto()  # (a - b)²
    MAGNITUDE = enum.auto()  # |a - b|
    POWER = enum.auto()  # |a - b| to the power p
    NEGATED_PRODUCT = enum.auto()  # −a·b


class Reduction(enum.StrEnum):
    """How the columns' terms are combined."""

    SUM = enum.auto()
    MAXIMUM = enum.auto()


class Root(enum.Enum):
    """What turns the combined terms into the distance."""

    NONE = enum.auto()
    SQUARE_ROOT = enum.auto()
    PTH_ROOT = enum.auto()
    HALF = enum.auto()  # between unit vectors; 1 if that is within rounding, or for a zero vector


class Overlap(enum.StrEnum):
    """A similarity K for which a distance follows from ``K(q, q) + K(x, x) − 2·K(q, x)``, or from
    the last term alone. It is a sum over the columns that two rows share, and is bounded as an
    inner product is, so a search of sparse rows can work from it."""

    PRODUCT = enum.auto()  # a·b
    MINIMUM = enum.auto()  # the smaller of |a| and |b| if their signs agree, and otherwise 0


class Formula(NamedTuple):
    term: Term
    reduction: Reduction
    root: Root

    def __str__(self) -> str:
        """Its part of a kernel's name in the cache."""
        return "_".join(part.name.lower() for part in self)


# A root rescales the differences where their sum leaves float64's range. That is only right if
# the root undoes the term.
_UNDONE_BY = {Root.SQUARE_ROOT: Term.SQUARE, Root.PTH_ROOT: Term.POWER}
_composed: set[Formula] = set()


def compose(term: Term, reduction: Reduction, root: Root) -> Formula:
    """A metric's formula. It is recorded, so that the catalogue lists the metric's kernels."""
    if root in _UNDONE_BY and (term, reduction) != (_UNDONE_BY[root], Reduction.SUM):
        raise ValueError(f"The {root.name.lower()} needs a sum of {_UNDONE_BY[root]} terms.")
    formula = Formula(term, reduction, root)
    _composed.add(formula)
    return formula


def composed_formulas() -> list[Formula]:
    """The formulas of all the metrics, which are composed as fastpca is imported."""
    return sorted(_composed, key=str)
