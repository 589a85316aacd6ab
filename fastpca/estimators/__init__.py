"""The public functions and estimators: validation and scikit-learn's conventions.

`protocol` is all that scikit-learn expects of an estimator, `inputs` turns what users pass into
sources of rows, and `parameters` and `targets` check the rest. The mathematics is elsewhere.
"""
