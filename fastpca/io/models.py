"""Saved models: one .npz of plain arrays and a JSON header. docs/models.md has the format."""

import json
import os
import zipfile
from typing import Any

import numpy as np

from fastpca.estimators import states
from fastpca.estimators.protocol import Estimator
from fastpca.io.atomic import replacing

FORMAT, VERSION = "fastpca-model", 1


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"A model that holds {value!r} cannot be saved, as the format has no pickle.")


def save(model: Estimator, path: str | os.PathLike[str], *, notes: Any = None) -> None:
    """Write a fitted estimator, whole or not at all. `notes` is any JSON value to keep with it."""
    name, params, state = states.export(model)
    arrays = {
        key: value
        for key, value in state.items()
        if isinstance(value, np.ndarray) and value.dtype != object
    }
    values = {key: value for key, value in state.items() if key not in arrays}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "class": name,
        "params": params,
        "values": values,
        "notes": notes,
    }
    arrays["header"] = np.frombuffer(json.dumps(header, default=_plain).encode(), np.uint8)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_with_notes(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as stored:
                header = json.loads(stored["header"].tobytes())
                if header["format"] != FORMAT:
                    raise KeyError("format")
                if header["version"] <= VERSION:
                    state = {**stored, **header["values"]}
                    return states.restore(header["class"], header["params"], state), header["notes"]
        except (zipfile.BadZipFile, EOFError, LookupError, OSError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a fastpca model, or is truncated or damaged ({error})."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, "
        f"and this fastpca reads up to {VERSION}. Upgrade it."
    )


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, on this or any other machine. No code is run."""
    return load_with_notes(path)[0]
