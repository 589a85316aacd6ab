"""Decompositions, each written once over any source of rows.

`decompose` is the way in. `routes` prices the options; `gram`, `symmetric`, `krylov` and `tail`
carry them out on an `Operator`, and `spectrum` turns the eigenpairs into what estimators report.
`rank` holds the rules that choose a number of components, and `incremental` the state of a fit made
in batches.
"""
