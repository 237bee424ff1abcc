"""Write ``docs/reference.md`` from the docstrings of the installed package.

It needs the extras ``plot`` and ``sklearn``.
"""

import argparse
import inspect
import re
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

Every public name, from its docstring. A class without a signature is one that ampcore returns or
that you subclass. `python tools/write_reference.py` writes this page.
"""
SECTION = re.compile(r"\n\n(\w+)\n-+\n")


def markdown(thing: Any) -> Iterator[str]:
    """The paragraphs of a NumPy-style docstring."""
    if not (doc := inspect.getdoc(thing)):
        sys.exit(f"{thing!r} has no docstring")
    text, *sections = SECTION.split(doc)
    yield text.replace("``", "`")
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body}\n\n```"
            continue
        rows = [f"| {title} | |", "|---|---|"]
        for entry in re.split(r"\n(?! )", body.replace("``", "`").replace("|", r"\|")):
            head, *words = (line.strip() for line in entry.splitlines())
            name, _, kind = head.partition(" : ")
            rows.append(f"| `{name}` | {' '.join(([f'*{kind}.*'] if kind else []) + words)} |")
        yield "\n".join(rows)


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
    names = sorted(set(module.__all__) - set(SUBMODULES), key=str.swapcase)
    yield f"## `{module.__name__}`"
    yield from markdown(module)
    yield ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    for name in names:
        thing = getattr(module, name)
        if ">>>" not in (thing.__doc__ or ""):
            sys.exit(f"{name} has no example")
        yield f"### `{name}`"
        if name not in NOT_CALLED:
            yield f"`{name}{signature(thing)}`"
        yield from markdown(thing)
        for attribute, method in methods(thing) if inspect.isclass(thing) else ():
            yield f"#### `{name}.{attribute}{signature(method)}`"
            yield from markdown(method)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    check = parser.parse_args().check
    modules = [ampcore, *(import_module(f"ampcore.{name}") for name in SUBMODULES)]
    text = HEAD + "".join(f"\n{part}\n" for module in modules for part in section(module))
    if not check:
        PAGE.write_text(text, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != text:
        sys.exit("docs/reference.md is out of date; run python tools/write_reference.py")


if __name__ == "__main__":
    main()
