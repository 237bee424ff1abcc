import pkgutil
import signal
from importlib import import_module

import pytest

from ampcore import _native

# The compiled modules that are built once per instruction set.
KERNEL_MODULES = [
    module.name.removesuffix("_baseline")
    for module in pkgutil.iter_modules(_native.__path__)
    if module.name.endswith("_baseline")
]


@pytest.fixture(params=_native.available_instruction_sets())
def instruction_set(request, monkeypatch):
    """Run the test once with each variant of the kernels that this machine can run."""
    for name in KERNEL_MODULES:
        variant = import_module(f"{_native.__name__}.{name}_{request.param}")
        monkeypatch.setattr(_native, name, variant)
    return request.param


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and the tests of Ctrl-C would then never end."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
