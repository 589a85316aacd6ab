"""Centring, scaling and weighting, described rather than carried out."""

from typing import Any, NamedTuple


class Affine(NamedTuple):
    """Stands for ``(X - column_shift - row_shift) * column_scale * row_scale``.

    Each part is a float64 vector or None. Block arithmetic applies it while reading, so that no
    adjusted copy of X is ever made. A row of weight w has the scale √w.
    """

    column_shift: Any = None
    column_scale: Any = None
    row_shift: Any = None
    row_scale: Any = None

    @property
    def touches_rows(self) -> bool:
        return self.row_shift is not None or self.row_scale is not None

    def weight(self, rows: int) -> float:
        return float(rows if self.row_scale is None else (self.row_scale**2).sum())

    def for_rows(self, start: int, stop: int) -> "Affine":
        if not self.touches_rows:
            return self
        parts = (None if part is None else part[start:stop] for part in self[2:])
        return Affine(self.column_shift, self.column_scale, *parts)

    def transposed(self) -> "Affine":
        return Affine(self.row_shift, self.row_scale, self.column_shift, self.column_scale)


IDENTITY = Affine()
