"""The errors that blobsql raises, the same in Python, in SQL and on the command line."""

from collections.abc import Iterable


class Error(Exception):
    """The base of blobsql's errors. Like PostgreSQL's, each has a message, a detail and a hint."""

    sqlstate = "55000"  # object_not_in_prerequisite_state

    def __init__(self, message: str, detail: str | None = None, hint: str | None = None) -> None:
        super().__init__(message, detail, hint)
        self.message, self.detail, self.hint = message, detail, hint

    def __str__(self) -> str:
        return "\n".join(part for part in (self.message, self.detail, self.hint) if part)


class SetupError(Error):
    """The server, the schema or an optional library is not ready for use."""


class UsageError(Error, ValueError):
    """An argument is wrong: an unknown name or id, or a value out of range."""

    sqlstate = "22023"  # invalid_parameter_value


class QueryError(UsageError):
    """A query is invalid. `span` is the start and end of the characters at fault."""

    sqlstate = "42601"  # syntax_error
    span: tuple[int, int] = (0, 0)


class PhraseError(UsageError):
    """A phrase can't be read. `phrase` is its text."""

    phrase = ""


class PictureError(Error, ValueError):
    """A picture can't be read. The message is the cause, without the file's name."""

    sqlstate = "22000"  # data_exception


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return text to append to a message about an unknown `word`: the closest name, or all."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f'; did you mean "{close[0]}"?'
    return f"; expected one of {', '.join(names)}" if names else ""
