"""Errors that point at their place in a query's text."""

from collections.abc import Iterator
from contextlib import contextmanager

from blobsql.errors import QueryError, UsageError, suggestion
from blobsql.language import tree
from blobsql.text import printable, quoted

_SHOWN = 60  # characters on each side of the place


class Fault(Exception):
    """A problem at a span of the text. `advice` follows the place, and starts with "; "."""

    def __init__(
        self, span: tuple[int, int], problem: str, advice: str = "", hint: str | None = None
    ) -> None:
        super().__init__(span, problem, advice, hint)


def number(setting: tree.Setting, lowest: float, highest: float) -> float:
    """Return a setting's value, which must be a number in a range."""
    if isinstance(setting.value, str | bool) or not lowest <= setting.value <= highest:
        advice = f"; use a number from {lowest:g} to {highest:g}"
        raise Fault(setting.span, f"{quoted(setting)} is out of range", advice)
    return float(setting.value)


def unknown(kind: str, setting: tree.Setting, known: list[str]) -> Fault:
    span = (setting.span[0], setting.span[0] + len(setting.name))
    return Fault(span, f"unknown {kind} {quoted(setting.name)}", suggestion(setting.name, known))


@contextmanager
def located(text: object) -> Iterator[None]:
    """Turn a Fault into a QueryError with carets under its place, if the query came as text."""
    try:
        yield
    except Fault as fault:
        (start, end), problem, advice, hint = fault.args
        if not isinstance(text, str):
            raise UsageError(problem + advice, hint=hint) from None
        before = text[:start].rpartition("\n")[2]
        after = text[start : start + 2 * _SHOWN].partition("\n")[0].rstrip()
        line = text.count("\n", 0, start) + 1
        lead = _shown(before if len(before) <= _SHOWN else "…" + before[-_SHOWN:])
        carets = "^" * max(len(_shown(after[: end - start])), 1)
        error = QueryError(
            f"{problem} at line {line}, column {len(before) + 1}{advice}",
            f"{lead}{_shown(after)}\n{' ' * len(lead)}{carets}",
            hint,
        )
        error.span = (start, end)
        raise error from None


def _shown(text: str) -> str:
    return printable(text.replace("\t", " "))
