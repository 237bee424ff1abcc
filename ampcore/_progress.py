"""The optional progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


def stand_still(count: int) -> None:
    """What advances the bar when there is none."""


@contextmanager
def progress_bar(wanted: bool, total: int | None, unit: str) -> Iterator[Advance]:
    if not wanted:
        yield stand_still
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from error
    with tqdm(total=total, unit=unit) as bar:
        yield bar.update
