"""The handwritten digits that ship with the package."""

from importlib import resources

import numpy as np

from fastpca.io.dataset import Dataset


def read_digits() -> Dataset:
    """Return the 1,797 UCI digits of Alpaydin and Kaynak (CC BY 4.0), 8×8 pixels from 0 to 16."""
    with resources.as_file(resources.files("fastpca.io") / "data" / "digits.csv.gz") as path:
        table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return Dataset(
        np.ascontiguousarray(table[:, :-1]),
        table[:, -1].astype(np.int64),
        label_name="digit",
        image_shape=(8, 8),
    )
