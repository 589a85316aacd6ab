"""The user's matrix as the search kernels read it."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.data import arithmetic
from fastpca.data.affine import IDENTITY
from fastpca.data.memory import allocate, readable, round_up, row_span
from fastpca.kernels.distance import LANES, summation_order
from fastpca.kernels.rows import BATCH, Rows, gather
from fastpca.search.metrics import Metric

_L1_VALUES = 2048


@functools.lru_cache
def _order(columns: int) -> NDArray[np.int64]:
    return np.array(summation_order(columns), np.int64)


def _row_major(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind != "f" or array.shape[1] < 8:
        return np.ascontiguousarray(array)
    return np.ascontiguousarray(arithmetic.materialise(array, IDENTITY, dtype=array.dtype))


def as_rows(array: NDArray[Any], metric: Metric) -> Rows:
    """A view if each row is contiguous and of a type that the kernels load, or else a copy."""
    array, columns = readable(array), array.shape[1]
    data, stride = row_span(array) or (_row_major(array), columns)
    pitch, size = round_up(metric.width(columns), LANES), array.itemsize
    reader = gather(array.dtype, metric.name == "cosine").address
    batch = min(BATCH, max(4, 1 << (_L1_VALUES // pitch).bit_length() >> 1))
    return Rows(data, stride * size, columns * size, columns, pitch, batch, _order(columns), reader)


def room_for_batch(rows: Rows) -> NDArray[np.float64]:
    return allocate(BATCH * rows.pitch)
