"""Load the arrays in NumPy, MATLAB and Matrix Market files, never through pickle."""

import gzip
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from fastpca.io.optional import require


def load_npy(path: Path) -> dict[str, Any]:
    return {"": np.lib.format.open_memmap(path, mode="r")}


def load_npz(path: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise ValueError("not a complete .npz archive")
    with np.load(path, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return {"": scipy.sparse.load_npz(path)}
        return {name: np.asarray(array) for name, array in archive.items()}


def load_mtx(path: Path) -> dict[str, Any]:
    if path.suffix.lower() != ".gz":
        return {"": scipy.io.mmread(path)}
    with gzip.open(path) as file:
        return {"": scipy.io.mmread(file)}


def load_mat(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] < 2:
            arrays = {k: v for k, v in scipy.io.loadmat(file).items() if not k.startswith("__")}
            # MATLAB pads the rows of a character matrix with spaces.
            return {k: np.char.rstrip(v) if v.dtype.kind == "U" else v for k, v in arrays.items()}
    h5py = require("h5py")
    with h5py.File(path, "r") as file:
        return {
            name: _from_hdf5(node)
            for name, node in file.items()
            if isinstance(node, h5py.Dataset) or "MATLAB_sparse" in node.attrs
        }


def _from_hdf5(node: Any) -> Any:
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        return scipy.sparse.csc_array((node["data"][:], node["ir"][:], node["jc"][:]), shape=shape)
    array = np.asarray(node).T  # HDF5 lists MATLAB's axes in reverse
    kind = node.attrs.get("MATLAB_class")
    if kind == b"char":
        return np.array(["".join(map(chr, row)).rstrip() for row in np.atleast_2d(array)])
    if kind == b"cell" and array.dtype.kind == "O":
        cells = np.empty(array.shape, dtype=object)
        for index, reference in np.ndenumerate(array):
            cells[index] = _from_hdf5(node.file[reference])
        return cells
    return array
