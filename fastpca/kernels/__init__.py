"""The only Numba and LLVM in the package.

`jit`, `cache`, `span`, `vector` and `transfer` are the language the kernels are written in; `cpu`,
`dot` and `tile` generate the register tiles. `pack`, `narrow`, `multiply`, `gram`, `products`,
`slim`, `sparse` and `tridiagonal` do the linear algebra; `rows`, `distance`, `ranking`, `sweep`,
`tree`, `encode`, `collect`, `scan` and `vote` do the search. Kernels allocate nothing and hold no
lock: callers bring the memory and the threads.
"""
