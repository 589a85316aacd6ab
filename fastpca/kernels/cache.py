"""Machine code on disk.

Numba's own cache misses edits to the files that a kernel calls into, shares an unlocked index
between signatures, and refuses read-only folders. Here each kernel is one file, renamed into
place, under a digest of everything that shaped it.
"""

import functools
import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

from fastpca.kernels.cpu import IDENTITY


@functools.cache
def folders() -> tuple[Path, ...]:
    """Where compiled kernels are looked for, and saved if possible, in that order."""
    here = Path(__file__).parent
    versions = sys.version, numba.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, IDENTITY, config.BOUNDSCHECK, config.OPT)).encode())
    for source in sorted(here.glob("*.py")):
        digest.update(source.read_bytes())
    roots = [config.CACHE_DIR] if config.CACHE_DIR else [here / "__pycache__", user_cache_dir()]
    return tuple(Path(root, f"fastpca-{digest.hexdigest()[:20]}") for root in roots)


def holds(name: str) -> bool:
    return any(os.path.exists(folder / name) for folder in folders())


def load(name: str) -> Any:
    """Return the compiled kernel of that name, or None."""
    for folder in folders():
        try:
            state = pickle.loads((folder / name).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            continue
        return CompileResult._rebuild(cpu_target.target_context, *state)
    return None


def save(name: str, compiled: Any) -> None:
    """Store a compiled kernel in the first folder that takes it, if any does."""
    content = serialize.dumps(compiled._reduce())
    for folder in folders():
        partial = folder / f"{name}.{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            os.replace(partial, folder / name)
            return
        except OSError:
            with suppress(OSError):
                partial.unlink()
