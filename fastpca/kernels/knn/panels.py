"""A panel of a leaf's points, and the tile that multiplies it by a group of queries."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from numba import float32, int32

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import helper
from fastpca.kernels.compiler.span import Float32s, Int32s
from fastpca.kernels.compiler.transfer import load
from fastpca.kernels.compiler.vector import Vector, VectorValue, fma
from fastpca.kernels.knn.coding import PANEL, RADIUS, SIZES, Leaves
from fastpca.kernels.knn.query_coding import GROUP, Search
from fastpca.kernels.tiles.dot import INT16, Kind
from fastpca.kernels.tiles.generator import Walk, screening
from fastpca.kernels.tiles.instruction_sets import TARGET

TILE_SUMS = GROUP * PANEL
SCORE_LANES = INT16.lanes(TARGET)
Scores = Vector(float32, SCORE_LANES)
Sums = Vector(int32, SCORE_LANES)
_VECTOR_BYTES = TARGET.vector_bytes
_WORD_BYTES = INT16.word_bytes


class Panel(NamedTuple):
    """The points of one tile: views of the fields of `Leaves` that have these names."""

    members: Int32s
    codes: Int32s
    scales: Float32s
    squared_norms: Float32s
    size: int  # how many of the `PANEL` lanes are points, and not padding
    radius: float  # the leaf's


@helper
def panel_at(leaves: Leaves, leaf: int, top: int) -> Panel:
    """The panel that begins with the leaf's point number `top`."""
    position = leaves.positions[leaf] + top
    return Panel(
        leaves.members[leaves.starts[leaf] + top :],
        leaves.codes[position * leaves.steps :],
        leaves.scales[position:],
        leaves.squared_norms[position:],
        min(PANEL, leaves.counts[leaf] - top),
        leaves.sizes[leaf * SIZES + RADIUS],
    )


@helper
def scores_at(panel: Panel, sums: Int32s, at: int, change: int, slope: float) -> VectorValue:
    """A vector of one query's scores, from its row of the tile with `change` added. With no change
    they are computed just as the tile did, which kept only the sums."""
    product = convert(Scores, load(Sums, sums, at) + change) * load(Scores, panel.scales, at)
    return fma(load(Scores, panel.squared_norms, at), -slope, product)


@functools.cache
def screening_groups(kind: Kind, size: int = GROUP) -> Callable[..., int]:
    tile = screening(kind, size)
    depth = kind.depth

    @helper
    def screen_group(search: Search, panel: Panel, first_slot: int, sums: Int32s) -> int:
        """Run the tile on one panel and the group that begins at `first_slot`. Returns a bit for
        each query with a survivor. If there is any, `sums` gets a row of `PANEL` for each query."""
        steps = search.leaves.steps
        query_words = search.points.pitch // depth
        walk = Walk(
            steps,
            steps,  # all in one run
            _WORD_BYTES * query_words,  # from one query to the next
            _WORD_BYTES,  # from one step to the next, in a query
            0,  # there is no next run
            _VECTOR_BYTES,  # from one vector of points to the next
            _WORD_BYTES * PANEL,  # from one step to the next, in the panel
        )
        operands = (
            search.codes[first_slot * query_words :],
            panel.codes,
            search.initial_sums[first_slot:],
            search.slopes[first_slot:],
            search.thresholds[first_slot:],
            panel.scales,
            panel.squared_norms,
            sums,
        )
        return tile(walk, operands)

    return screen_group
