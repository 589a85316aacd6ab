"""What a reader is asked for, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples read from a file. `notes` tells the user each choice that the reader made."""

    features: Any  # 2-D, a row a sample: ndarray, memmap, CSR array or ParquetRows
    labels: np.ndarray | None = None
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    image_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """The options of `read_dataset`, which describes them."""

    labelled: bool
    label: str | int | None = None
    key: str | None = None
    drop: Sequence[str | int] = ()
    feature_names: Sequence[str] | None = None
    label_name: str | None = None
    n_features: int | None = None
    header: bool | None = None
    decimal: str | None = None
    stream: bool = False
