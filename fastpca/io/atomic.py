"""Write a file whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, which becomes `path` if the block succeeds."""
    target = Path(path).resolve()  # write through a link, not over it
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    # A folder is private, while the file made inside it gets the usual permissions.
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".fastpca-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    with scratch as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
