"""Exact nearest neighbours.

`searcher` is the way in: it pairs a source of points with a source of queries. One block of
points is searched by an `index` on the kernels, or by `device` in the Array API. `routes` sizes an
index, `partition` groups its points, and `neighbours` holds and merges results.
"""
