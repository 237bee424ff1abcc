"""A report of what is installed, for bug reports and benchmarks."""

import platform
from importlib.metadata import version

from . import _native
from ._threads import default_workers


def show_config() -> None:
    """Print the versions, the kernel variant in use and the default number of threads.

    Examples
    --------
    >>> import ampcore
    >>> ampcore.show_config()  # doctest: +ELLIPSIS
    ampcore: ...
    default workers: ...
    """
    for package in ("ampcore", "numpy", "scipy"):
        print(f"{package}: {version(package)}")
    print(f"python: {platform.python_version()} on {platform.system()} {platform.machine()}")
    available = ", ".join(_native.available_instruction_sets())
    print(f"instruction set: {_native.instruction_set()} (available: {available})")
    print(f"default workers: {default_workers()}")
