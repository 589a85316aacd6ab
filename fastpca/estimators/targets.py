"""Labels and regression targets: checking them, numbering them and scoring against them."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.array_types import Array, Floats, HostArray
from fastpca.blocks.containers import is_dask, is_sparse, to_host
from fastpca.blocks.finite import first_masked, unmasked
from fastpca.estimators import parameters
from fastpca.estimators.frames import are_missing, objects_as_numbers
from fastpca.estimators.sklearn_hooks import as_scikit_learn
from fastpca.runtime.buffers import readable

# NumPy pads fixed-width text to the longest label, in every row. Past this many characters, labels
# are held as Python strings instead.
LONGEST_FIXED_WIDTH = 64

_MOST_FRACTIONAL_CLASSES = 10  # any more may be a regression target, passed by mistake


def _needs_objects(labels: list[object] | tuple[object, ...]) -> bool:
    """Whether NumPy's own conversion would turn 1 into "1", or pad every label to a long one."""
    lengths = [len(label) for label in labels if isinstance(label, str | bytes)]
    is_partly_text = 0 < len(lengths) < len(labels)
    return is_partly_text or max(lengths, default=0) > LONGEST_FIXED_WIDTH


def _as_outputs(y: Array, rows: int) -> HostArray:
    """One or two dimensions, with a row for each sample."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple) and _needs_objects(y) and first_masked(y) is None:
        y = np.fromiter(y, object, len(y))
    values = y.toarray() if is_sparse(y) else unmasked(y, "y")
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise ValueError(
            f"y must have a value for each of the {rows} samples, but has shape {values.shape}."
        )
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    is_bad = _are_missing(values)
    if is_bad.any():
        raise ValueError(
            f"Input y contains NaN, infinity or None at row {np.argwhere(is_bad)[0, 0]}."
        )
    # Sorting would tell a True stored as 255 from one stored as 1.
    return readable(values).view(bool) if values.dtype.kind == "b" else values


def _are_missing(values: HostArray) -> NDArray[np.bool_]:
    if values.dtype.kind in "fmM":
        return ~np.isfinite(values)
    if values.dtype.kind == "O" or hasattr(values.dtype, "na_object"):
        return are_missing(values.astype(object, copy=False))
    return np.zeros(0, bool)


def as_targets(y: Array, rows: int) -> HostArray:
    """The numbers that a regressor predicts, in one or two dimensions."""
    values = _as_outputs(y, rows)
    if values.dtype.kind == "O":
        return _as_outputs(objects_as_numbers(values, "y"), rows)
    if values.dtype.kind not in parameters.REAL_KINDS:
        raise ValueError(f"y must hold numbers, but has dtype {values.dtype}.")
    return values


def _encode_by_counting(labels: HostArray) -> tuple[HostArray, HostArray]:
    """For small whole numbers, where a sort could take longer than the fit."""
    numbers = labels.astype(np.intp, copy=False)
    is_present = np.bincount(numbers) > 0
    positions = is_present.cumsum() - 1
    return np.flatnonzero(is_present).astype(labels.dtype), positions[numbers]


def encode(labels: HostArray) -> tuple[HostArray, HostArray]:
    """The distinct labels in order, and each label's position among them."""
    is_integer = labels.dtype.kind in "iub"
    if is_integer and labels.min(initial=0) >= 0 and labels.max(initial=0) < len(labels):
        return _encode_by_counting(labels)
    if labels.dtype.kind != "O":
        return np.unique(labels, return_inverse=True)
    distinct = list(dict.fromkeys(labels))
    try:
        distinct = sorted(distinct)
    except TypeError:  # labels of mixed types have no order of their own
        distinct = sorted(distinct, key=lambda label: (type(label).__name__, repr(label)))
    positions = {label: position for position, label in enumerate(distinct)}
    codes = np.fromiter(map(positions.__getitem__, labels), np.int64)
    return np.fromiter(distinct, object), codes


class Labels(NamedTuple):
    """Each sample's label, as a code: its position among the classes."""

    classes: list[HostArray]  # for each output
    codes: NDArray[np.int64]  # samples × outputs


def decode(codes: Array, classes: list[HostArray]) -> Array:
    """Labels for a matrix of codes; a vector if there is one output."""
    has_one_output = len(classes) == 1
    if is_dask(codes):
        options = {"drop_axis": 1} if has_one_output else {}
        decoder = functools.partial(decode, classes=classes)
        return codes.map_blocks(decoder, dtype=np.result_type(*classes), **options)
    codes = to_host(codes)
    columns = [each.take(codes[:, output]) for output, each in enumerate(classes)]
    return columns[0] if has_one_output else np.stack(columns, axis=1)


def refuse_continuous(classes: HostArray, rows: int) -> None:
    are_many = len(classes) > max(_MOST_FRACTIONAL_CLASSES, rows / 2)
    if classes.dtype.kind == "f" and are_many and (classes != np.rint(classes)).any():
        raise ValueError(
            "Unknown label type: continuous. y looks like a regression target, not classes."
        )


def check_outputs(given: int, fitted: int) -> None:
    if given != fitted:
        raise ValueError(f"y has {given} outputs, but the model has {fitted}.")


def label_columns(y: Array, rows: int) -> HostArray:
    """A column for each output."""
    values = _as_outputs(y, rows)
    if values.ndim == 2 and values.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, as_scikit_learn(UserWarning, "DataConversionWarning"), stacklevel=4)
    return values.reshape(rows, -1)


def as_labels(y: Array, rows: int, *, many_outputs: bool) -> Labels:
    """The labels that a classifier predicts."""
    values = label_columns(y, rows)
    if values.shape[1] > 1 and not many_outputs:
        raise ValueError(f"y should be a 1d array of labels, but has shape {values.shape}.")
    all_classes = []
    all_codes = []
    for column in values.T:
        classes, codes = encode(column)
        refuse_continuous(classes, rows)
        all_classes.append(classes)
        all_codes.append(codes)
    return Labels(all_classes, np.stack(all_codes, axis=1, dtype=np.int64))


def _for_scoring(
    predicted: Array, y: Array, sample_weight: Array | None, read: Callable[[Array, int], HostArray]
) -> tuple[HostArray, HostArray, Floats | None]:
    """The predictions and y, as host matrices of one shape, and the rows' weights."""
    predicted = to_host(predicted)
    rows = len(predicted)
    predicted = predicted.reshape(rows, -1)
    expected = read(y, rows).reshape(rows, -1)
    check_outputs(expected.shape[1], predicted.shape[1])
    return predicted, expected, parameters.sample_weights(sample_weight, rows)


def accuracy(predicted: Array, y: Array, sample_weight: Array | None) -> float:
    predicted, expected, weights = _for_scoring(predicted, y, sample_weight, _as_outputs)
    may_be_mixed = "O" in (predicted.dtype.kind, expected.dtype.kind)
    only_one_is_text = isinstance(predicted.flat[0], str) != isinstance(expected.flat[0], str)
    if only_one_is_text and not may_be_mixed:
        raise ValueError("One of y and the fitted labels is text and the other is numbers.")
    is_right = (predicted == expected).all(axis=1)
    return float(np.average(is_right, weights=weights))


def r_squared(predicted: Array, y: Array, sample_weight: Array | None) -> float:
    """As in scikit-learn, a constant output scores 1 if it is predicted exactly, and else 0."""
    predicted, expected, weights = _for_scoring(predicted, y, sample_weight, as_targets)
    expected = expected.astype(np.float64)
    mean = np.average(expected, axis=0, weights=weights)
    variance = np.average((expected - mean) ** 2, axis=0, weights=weights)
    unexplained = np.average((expected - predicted) ** 2, axis=0, weights=weights)
    varies = variance > 0
    explained_share = 1 - unexplained / np.where(varies, variance, 1)
    return float(np.where(varies, explained_share, unexplained == 0).mean())
