"""Naming the cell that is NaN or infinite, once a kernel has noticed that there is one."""

from typing import Any

import numpy as np

from fastpca.data.containers import is_sparse, namespace, to_host

_CELLS_AT_A_TIME, _DEVICE_CELLS_AT_A_TIME = 1 << 22, 1 << 26


class NonFiniteError(ValueError):
    def __init__(self, value: float, row: int, column: int) -> None:
        super().__init__(value, row, column)

    def __str__(self) -> str:
        value, row, column = self.args
        what = "NaN" if np.isnan(value) else "infinity"
        return f"Input contains {what} at row {row}, column {column} (counting from 0)."

    def moved_down(self, rows: int) -> "NonFiniteError":
        value, row, column = self.args
        return NonFiniteError(value, row + rows, column)


def check_finite(block: Any) -> None:
    """Raise for the first cell, in row order, that is not finite."""
    if is_sparse(block):
        cells = block.tocoo()
        bad = np.flatnonzero(~np.isfinite(cells.data))
        if len(bad):
            first = bad[np.lexsort((cells.col[bad], cells.row[bad]))[0]]
            raise NonFiniteError(cells.data[first], int(cells.row[first]), int(cells.col[first]))
        return
    xp, (rows, columns) = namespace(block), block.shape
    step = max(1, (_CELLS_AT_A_TIME if xp is np else _DEVICE_CELLS_AT_A_TIME) // columns)
    for top in range(0, rows, step):
        part = block[top : min(top + step, rows), :]
        if not xp.all(xp.isfinite(part)):
            values = to_host(part)
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise NonFiniteError(values[row, column], top + int(row), int(column))
