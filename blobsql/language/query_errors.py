"""Errors that point at their place in a query's text."""

from collections.abc import Iterator
from contextlib import contextmanager

from blobsql.errors import QueryError, UsageError, suggestion
from blobsql.language import tree
from blobsql.text import printable, quoted

_CONTEXT = 60  # characters shown on each side of the error


class SpanError(Exception):
    """An error at a range of a query's characters, which `located` turns into a QueryError.

    `advice` ends the message, after the line and column, and starts with "; ".
    """

    def __init__(
        self, span: tuple[int, int], problem: str, advice: str = "", hint: str | None = None
    ) -> None:
        super().__init__(span, problem, advice, hint)


def number(setting: tree.Setting, lowest: float, highest: float) -> float:
    """Return a setting's value, which must be a number in a range."""
    if isinstance(setting.value, str | bool) or not lowest <= setting.value <= highest:
        advice = f"; use a number from {lowest:g} to {highest:g}"
        raise SpanError(setting.span, f"{quoted(setting)} is out of range", advice)
    return float(setting.value)


def unknown(kind: str, setting: tree.Setting, known: list[str]) -> SpanError:
    """Return the error for a setting with an unknown name, which suggests a `known` one."""
    span = (setting.span[0], setting.span[0] + len(setting.name))
    return SpanError(
        span, f"unknown {kind} {quoted(setting.name)}", suggestion(setting.name, known)
    )


@contextmanager
def located(text: object) -> Iterator[None]:
    """Raise each SpanError as a QueryError that points into `text`, if the query came as text."""
    try:
        yield
    except SpanError as raised:
        (start, end), problem, advice, hint = raised.args
        if not isinstance(text, str):
            raise UsageError(problem + advice, hint=hint) from None
        before = text[:start].rpartition("\n")[2]
        after = text[start : start + 2 * _CONTEXT].partition("\n")[0].rstrip()
        line = text.count("\n", 0, start) + 1
        lead = _shown(before if len(before) <= _CONTEXT else "…" + before[-_CONTEXT:])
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
