"""Where rows come from, and the arithmetic on one block of them.

`sources` and `cluster` traverse; `dense`, `slim`, `sparse` and `device` compute on a block, and
`arithmetic` chooses among them. `scatter` and `affine` are the values that pass between the two
sides. `pool` and `memory` supply threads and buffers to the kernels.
"""
