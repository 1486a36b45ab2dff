"""Print a command's rows: as a table for a person to read, as JSON or as CSV."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import click

from blobsql.text import printable

Row: TypeAlias = Mapping[str, Any]
Columns: TypeAlias = Mapping[str, Callable[[Row], object]]  # each heading, and what gives its cells

csv_option = click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV that is safe in a spreadsheet."
)


def check_format(as_json: bool, as_csv: bool) -> None:
    """Refuse --json together with --csv."""
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")


def print_table(rows: Sequence[Row], columns: Columns, if_empty: str = "Nothing matches.") -> None:
    """Print rows in aligned columns."""
    from blobsql.drawing import terminal

    cells = [[printable(str(cell(row) or "")) for cell in columns.values()] for row in rows]
    click.echo("\n".join(terminal.aligned([list(columns), *cells])) if rows else if_empty)


def print_csv(text: str) -> None:
    """Print CSV with the byte order mark by which Excel knows it to be UTF-8."""
    click.echo(text.encode("utf-8-sig"), nl=False)
