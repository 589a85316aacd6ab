"""Progress bars over the blocks of a pass."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_shown: ContextVar[bool] = ContextVar("progress", default=False)


class Progress:
    """``with Progress(True):`` shows a bar, on standard error, for each pass inside.

    False leaves the choice to the caller, and None hides bars that the caller asked for.
    """

    def __init__(self, shown: bool | None) -> None:
        self.shown = shown

    def __enter__(self) -> None:
        self.token = _shown.set(self.shown is not None and (self.shown or _shown.get()))

    def __exit__(self, *error: object) -> None:
        _shown.reset(self.token)


def is_shown() -> bool:
    return _shown.get()


def tracked(items: Iterable[Item], title: str, unit: str = "block") -> Iterable[Item]:
    if not _shown.get():
        return items
    from tqdm.auto import tqdm

    return tqdm(items, desc=title.strip("_").replace("_", " "), unit=unit, leave=False)
