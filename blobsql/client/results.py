"""`Results` and `Report`: what a query and an ingest return."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from blobsql.library import file_types
from blobsql.library.inputs import Failure
from blobsql.library.outcomes import Dropped
from blobsql.model.result import Result

if TYPE_CHECKING:
    from PIL import Image

    from blobsql.library.outcomes import Outcome
    from blobsql.model.image import StoredImage

MOST_IN_SHEET = 200
_NOT_IN_CSV = {"term", "box", "other_box", "boxes"}  # of a match's fields


class Results(list[Result]):
    """A query's rows. A notebook shows them as pictures."""

    _NOTEBOOK_RESULTS = 24

    def __init__(
        self,
        rows: Iterable[Result],
        text: str,
        read: "Callable[[list[int]], list[StoredImage]]",
    ) -> None:
        super().__init__(rows)
        self._text, self._read = text, read

    @property
    def text(self) -> str:
        """The query in its standard form, which shows how it was parsed."""
        from blobsql.language.parser import parse

        return str(parse(self._text))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # the connection stays behind

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each row as a dict that can be written as JSON."""
        return [row.to_dict() for row in self]

    def to_frame(self) -> Any:
        """Return a pandas DataFrame."""
        import pandas  # type: ignore[import-untyped, import-not-found, unused-ignore]

        return pandas.DataFrame(self.to_dicts(), columns=Result._fields)

    def to_csv(self) -> str:
        """Return the rows as CSV, with columns for each term's score and blobs. See `as_csv`."""
        terms = [
            f"{x['term']} {name}"
            for row in self[:1]
            for x in row.matches
            for name in x
            if name not in _NOT_IN_CSV
        ]
        header: list[Any] = ["rank", "image_id", "path", "score", *terms, "key", "meta"]
        rows: Iterable[list[Any]] = (
            [
                *row[:4],
                *(x[name] for x in row.matches for name in x if name not in _NOT_IN_CSV),
                row.key,
                row.meta,
            ]
            for row in self
        )
        return as_csv([header, *rows])

    def sheet(self, most: int = MOST_IN_SHEET) -> "Image.Image":
        """Draw the first results, each with its matching blobs outlined in their terms' colours."""
        from blobsql.drawing import sheets

        rows = self[:most]
        return sheets.results(self.text, rows, self._read([row.image_id for row in rows]))

    def _repr_png_(self) -> bytes | None:
        return self.sheet(self._NOTEBOOK_RESULTS)._repr_png_()


def as_csv(table: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV, escaping any cell that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_spreadsheet_safe, row) for row in table)
    return text.getvalue()


def _spreadsheet_safe(cell: object) -> object:
    """Write a list or dict as JSON, and put an apostrophe before what a spreadsheet would run."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{cell}" if risky else cell


@dataclass
class Report:
    """What an ingest did. `keys` and `ids` follow the input; a failed one's id is None.

    `added` counts new images, `moved` files found under a new path, and `unchanged` the rest,
    copies included. `changed` counts images whose regions changed, and `removed` pruned sources.
    `skipped` counts what was passed over, by kind. `kept` has the keys that pruning left alone,
    since only another SELECT, or this one before an edit, gave them. `dropped` names the regions
    and labels that an edited picture could not keep, and the faulty annotations of a file.
    """

    added: int = 0
    unchanged: int = 0
    moved: int = 0
    failed: list[Failure] = field(default_factory=list)
    keys: list[str] = field(default_factory=list, repr=False)
    ids: list[int | None] = field(default_factory=list, repr=False)
    skipped: dict[str, int] = field(default_factory=dict)
    changed: int = 0
    removed: int = 0
    kept: list[str] = field(default_factory=list, repr=False)
    dropped: list[Dropped] = field(default_factory=list)

    @classmethod
    def of(cls, outcomes: "Iterable[Outcome]", keep_ids: bool = True) -> "Report":
        """Sum up an ingest's outcomes. Without `keep_ids`, `keys` and `ids` stay empty."""
        counts: Counter[str] = Counter()
        skipped: Counter[str] = Counter()
        listed, kept = [], []
        dropped: list[Dropped] = []
        for outcome in outcomes:
            if outcome.skipped:
                skipped[outcome.skipped] += 1
                continue
            if outcome.later_pages:
                skipped[file_types.PAGES] += outcome.later_pages
            counts[outcome.status] += 1
            if outcome.dropped:
                dropped += outcome.dropped
            if outcome.status == "kept":
                kept.append(outcome.key)
            elif outcome.failure or (keep_ids and outcome.status != "removed"):
                listed.append(outcome)
        listed.sort()
        report = cls(counts["added"], counts["unchanged"], counts["moved"], kept=kept)
        report.dropped = dropped
        report.changed, report.removed = counts["changed"], counts["removed"]
        report.skipped = dict(skipped.most_common())
        report.failed = [x.failure for x in listed if x.failure]
        if keep_ids:
            report.keys, report.ids = [x.key for x in listed], [x.image_id for x in listed]
        return report

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `blobsql ingest --json` prints it."""
        counts = {"added": self.added, "unchanged": self.unchanged, "moved": self.moved}
        counts |= {name: n for name in ("changed", "removed") if (n := getattr(self, name))}
        details = {"failed": [x._asdict() for x in self.failed], "skipped": self.skipped}
        if self.dropped:
            details["dropped"] = [x._asdict() for x in self.dropped]
        return counts | details | ({"kept": self.kept} if self.kept else {})
