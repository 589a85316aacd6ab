"""Stream blocks of rows into a CSV, TSV, .npy or Parquet file."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastpca.io.atomic import replacing
from fastpca.io.optional import require

FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)(\s*[-=+@]|[\t\r])")
CELLS_AT_ONCE = 1 << 21

Header = Sequence[str] | None


def write_table(path: str | os.PathLike[str], header: Header, blocks: Iterable[np.ndarray]) -> None:
    """Write 2-D blocks of numbers or 1-D blocks of labels, in the format of the extension.

    A .npy file has no header. With `header=None`, neither has a text file.
    """
    writers = {
        ".csv": partial(_write_text, delimiter=","),
        ".tsv": partial(_write_text, delimiter="\t"),
        ".npy": partial(_write_npy),
        ".parquet": partial(_write_parquet),
    }
    if (writer := writers.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"{path}: unknown output type; use one of {', '.join(writers)}")
    with replacing(path) as temporary:
        pieces = _pieces(path, header, blocks)
        first = next(pieces, np.empty((0, len(header or ()))))
        writer(temporary, header, first, chain([first], pieces))


def _pieces(path: object, header: Header, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Check the blocks, and cut large ones so that converting them takes little memory."""
    width = None if header is None else len(header)
    for block in map(np.asarray, blocks):
        found = 1 if block.ndim == 1 else block.shape[1]
        if width is not None and found != width:
            raise ValueError(f"{path}: the table has {width} columns but a block has {found}")
        width = found
        if block.dtype.kind in "OS":
            block = block.astype(str)
        step = max(1, CELLS_AT_ONCE // max(width, 1))
        for start in range(0, len(block), step):
            yield block[start : start + step]


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def _csv_rows(rows: Iterable[Iterable[str]], delimiter: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode()


def _arrow_table(block: np.ndarray, header: Header) -> Any:
    columns = np.ascontiguousarray(np.atleast_2d(block.T))
    names = header or [str(i + 1) for i in range(len(columns))]
    return require("pyarrow").table(list(columns), names=list(names))


def _write_text(
    path: Path, header: Header, first: np.ndarray, blocks: Iterable[np.ndarray], delimiter: str
) -> None:
    arrow_csv = require("pyarrow.csv")
    options = arrow_csv.WriteOptions(include_header=False, delimiter=delimiter)
    with path.open("wb") as file:
        if header is not None:
            file.write(_csv_rows([header], delimiter))
        for block in blocks:
            if block.dtype.kind in "iuf":
                arrow_csv.write_csv(_arrow_table(block, None), file, options)
            else:
                file.write(_csv_rows(block.astype(str).reshape(len(block), -1).tolist(), delimiter))


def _write_npy(path: Path, header: Header, first: np.ndarray, blocks: Iterable[np.ndarray]) -> None:
    if first.dtype.kind == "U":  # the longest label sets the type, so all must be seen
        with path.open("wb") as file:
            np.save(file, np.concatenate(list(blocks)))
        return
    fields = {"descr": np.lib.format.dtype_to_descr(first.dtype), "fortran_order": False}
    with path.open("wb") as file:
        # NumPy pads the header, so that the number of rows can be filled in afterwards.
        np.lib.format.write_array_header_1_0(file, fields | {"shape": first.shape})
        rows = 0
        for block in blocks:
            file.write(block.astype(first.dtype, casting="safe", copy=False).tobytes())
            rows += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, fields | {"shape": (rows, *first.shape[1:])})


def _write_parquet(
    path: Path, header: Header, first: np.ndarray, blocks: Iterable[np.ndarray]
) -> None:
    schema = _arrow_table(first, header).schema
    with require("pyarrow.parquet").ParquetWriter(
        path, schema, use_dictionary=first.dtype.kind != "f"
    ) as writer:
        for block in blocks:
            writer.write_table(_arrow_table(block, header))
