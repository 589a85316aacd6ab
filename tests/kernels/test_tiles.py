import numpy as np
import pytest

from fastpca.kernels.linalg.multiply import Coming, Strips, columns_in_l2, multiply
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT8, INT16
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE
from tests.samples import whole


def packed(values, kind, scales):
    lanes = kind.lanes(TARGET)
    rows, columns = values.shape
    words = values.reshape(rows // kind.depth, kind.depth, columns // lanes, lanes)
    data = np.ascontiguousarray(words.transpose(2, 0, 3, 1), kind.name)
    return Strips(data, data[0].nbytes, TARGET.vector_bytes, scales)


@pytest.mark.parametrize("kind", [FLOAT64, FLOAT32, INT16, INT8], ids=str)
@pytest.mark.parametrize("strips", range(1, 8))
@pytest.mark.parametrize("steps", [0, 1, 63, 64])
def test_a_tile_multiplies_exactly_over_the_whole_range_of_bytes(kind, strips, steps):
    rows = 2 * kind.lanes(TARGET)
    columns = strips * kind.lanes(TARGET)
    left = whole(64 * kind.depth, rows, -128, 128, rows)
    right = whole(64 * kind.depth, columns, -128, 128, columns)
    left[:, 0] = -128
    right[:, 0] = 127
    right[:, 1] = -128
    out = np.ones((rows, columns))
    packed_left = packed(left, kind, np.full(rows, 2.0))
    packed_right = packed(right, kind, np.full(columns, 4.0))
    coming = Coming(out, 1 << 40)  # a prefetch may point anywhere
    multiply(kind, True)(
        packed_left, packed_right, out, columns, rows, columns, steps, False, coming
    )
    used = slice(steps * kind.depth)
    expected = left[used].T @ (right[used] + kind.bias(TARGET))
    np.testing.assert_array_equal(out, 1 + expected * (8 if kind.is_integer else 1))


def test_int16_terms_are_widened_before_they_are_multiplied():
    lanes = INT16.lanes(TARGET)
    left = whole(2, 2 * lanes, -32767, 32768)
    right = whole(2, 3 * lanes, -32767, 32768, 1)
    left[:, 0] = right[:, 0] = -32767
    right[:, 1] = 32767
    out = np.zeros((2 * lanes, 3 * lanes))
    operands = [packed(values, INT16, np.ones(3 * lanes)) for values in (left, right)]
    multiply(INT16, True)(*operands, out, 3 * lanes, *out.shape, 1, False, Coming(out, 0))
    np.testing.assert_array_equal(out, left.T @ right)


@pytest.mark.parametrize(
    ("kilobytes", "columns"), [(32, 48), (256, 96), (512, 192), (1280, 480), (1000, 336)]
)
def test_blocks_follow_the_cache_in_whole_tiles(monkeypatch, kilobytes, columns):
    machine = MACHINE._replace(l2=kilobytes << 10)
    monkeypatch.setattr("fastpca.kernels.linalg.multiply.MACHINE", machine)
    assert columns_in_l2(2048) == columns
