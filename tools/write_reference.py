"""Write ``docs/reference.md`` from the docstrings of the installed package.

It needs the extras ``plot`` and ``sklearn``.
"""

import argparse
import inspect
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import ampcore

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
SUBMODULES = ("priors", "channels", "matrices", "metrics", "sklearn", "plot")
NOT_CALLED = {
    *("Codes", "ConvergenceWarning", "Evolution", "Fit", "History", "PreparedMatrix", "Status"),
    *("Channel", "Prior"),
}
HEAD = """# Reference

Every public name, with its signature and the summary from its docstring. `help(ampcore.gamp)` and
the like give the parameters and examples. A class without a signature is one that ampcore returns
or that you subclass. `python tools/write_reference.py` writes this page.
"""


def summary(thing: Any) -> str:
    if not (doc := inspect.getdoc(thing)):
        sys.exit(f"{thing!r} has no docstring")
    return " ".join(doc.split("\n\n")[0].split()).replace("``", "`").replace("|", r"\|")


def signature(thing: Any) -> str:
    """Without annotations or `self`, and with the default damping rule as one would write it."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    text = str(inspect.Signature(parameters))
    return text.replace(repr(ampcore.AdaptiveDamping()), "AdaptiveDamping()").replace(
        "<class 'numpy.float64'>", "numpy.float64"
    )


def methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that ampcore defines. The models' are listed once, under their base class."""
    if cls.__name__ in NOT_CALLED or not issubclass(
        cls, (ampcore.priors.Prior, ampcore.channels.Channel)
    ):
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_") and method.__module__.startswith("ampcore"):
                yield name, method


def section(module: Any) -> Iterator[str]:
    yield from ("", f"## `{module.__name__}`", "", summary(module), "")
    yield from ("| Name | Summary |", "|---|---|")
    for name in sorted(set(module.__all__) - set(SUBMODULES), key=str.swapcase):
        thing = getattr(module, name)
        yield f"| `{name}{'' if name in NOT_CALLED else signature(thing)}` | {summary(thing)} |"
        for attribute, method in methods(thing) if inspect.isclass(thing) else ():
            yield f"| `{name}.{attribute}{signature(method)}` | {summary(method)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    check = parser.parse_args().check
    modules = [ampcore, *(import_module(f"ampcore.{name}") for name in SUBMODULES)]
    text = HEAD + "".join(f"{line}\n" for module in modules for line in section(module))
    if not check:
        PAGE.write_text(text, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != text:
        sys.exit("docs/reference.md is out of date; run python tools/write_reference.py")


if __name__ == "__main__":
    main()
