"""Give labels the same type whichever format they came from."""

import re
from collections.abc import Sequence

import numpy as np

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def labels_from_text(cells: Sequence[str]) -> np.ndarray:
    """Integers if every cell would be written back the same, else text: "007" is not 7."""
    if all(PLAIN_INTEGER.fullmatch(cell) for cell in set(cells)):
        return np.array(cells, dtype=np.int64)
    return np.array(cells, dtype=str)


def labels_from_array(values: np.ndarray) -> np.ndarray:
    """Flatten stored labels. Whole floats become integers, as MATLAB keeps them in doubles."""
    labels = np.asarray(values).ravel()
    if labels.dtype.kind == "O":  # a MATLAB cell array, or Parquet strings
        return np.array([np.asarray(cell).item() for cell in labels])
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8")
    if labels.dtype.kind == "f":
        if not (finite := np.isfinite(labels)).all():
            raise ValueError(f"the label of row {finite.argmin() + 1} is missing")
        if (labels % 1 == 0).all() and (np.abs(labels) < 2.0**63).all():
            return labels.astype(np.int64)
    return labels
