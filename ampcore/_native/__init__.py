"""The compiled modules, each loaded on first use in the best variant that this processor runs."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

OVERRIDE = "AMPCORE_INSTRUCTION_SET"
_KERNELS = (
    "formulas",
    "messages",
    "factors",
    "sampler_real",
    "sampler_complex",
    *tuple(
        f"{name}_{precision}"
        for name in ("products", "pursuit")
        for precision in ("single", "double")
    ),
)

if find_spec(f"{__name__}.cpu") is None:
    raise ImportError(
        "this is ampcore's source folder, which hides the installed package: run Python from "
        "another directory or as `python -P`, and run the tests as plain `pytest`"
    )


def available_instruction_sets() -> list[str]:
    """The variants that were built and can run here, slowest first."""
    runnable = import_module(f"{__name__}.cpu").instruction_sets()
    return [name for name in runnable if find_spec(f"{__name__}.formulas_{name}")]


def instruction_set() -> str:
    available = available_instruction_sets()
    chosen = os.environ.get(OVERRIDE) or available[-1]
    if chosen not in available:
        raise ValueError(f"{OVERRIDE} is {chosen!r}, but this machine can run only {available}")
    return chosen


def __getattr__(name: str) -> ModuleType:
    if name not in _KERNELS:
        raise AttributeError(name)
    module = globals()[name] = import_module(f"{__name__}.{name}_{instruction_set()}")
    return module
