"""Record and read relevance judgements: which results people ticked (second paper, 4 and 6)."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from blobsql.errors import QueryError, UsageError, suggestion
from blobsql.store import inventory, judgements, locks
from blobsql.store.judgements import Round
from blobsql.store.session import Writer
from blobsql.text import quoted

CRITERIA = ("meaning", "looks")
LONGEST_JUDGE = 100


def record(session: Writer, judged: Round, bindings: Mapping[str, Any], only: str) -> None:
    """Check a round and store it, in place of any of the same search, criterion and judge."""
    from blobsql.library import judged_search  # which loads the parser

    query, criterion, judge, images, ticks, collection, *_ = judged
    if criterion not in CRITERIA:
        advice = suggestion(criterion, CRITERIA)
        raise UsageError(f"unknown criterion {quoted(criterion)}{advice}")
    if len(judge) > LONGEST_JUDGE or not judge.isprintable():
        hint = f"Use at most {LONGEST_JUDGE} printable characters."
        raise UsageError(f"{quoted(judge)} can't name a judge", hint=hint)
    if not images or len(set(images)) < len(images):
        raise UsageError("a round shows at least one image, and each image once")
    if not_shown := set(ticks).difference(images):
        raise UsageError(f"image i{min(not_shown)} was ticked but not shown")

    def work() -> None:
        home, *others = {x.collection for x in inventory.require(session, collection, images)}
        if others:
            raise UsageError("the images of a round must be in one collection")
        search = judged_search.identify(session, home, query, bindings, only)
        locks.lock_names(session, home, [f"round {search.query} {criterion} {judge}"])
        locks.read_locked(session, lambda: (inventory.require(session, home, images), images))
        judgements.put(session, judged._replace(collection=home, **search._asdict()))

    locks.in_transaction(session, work)


def read(session: Writer, collection: str | None) -> list[Round]:
    """Return the rounds, oldest first, each with the images that its query's examples are from."""
    from blobsql.language.parser import parse
    from blobsql.library.judged_search import example_images

    found = judgements.read(session, collection)
    by_text: dict[str, set[int]] = {judged.query: set() for judged in found}
    for text in by_text:
        with suppress(QueryError):  # plain SQL can store any text
            by_text[text] = example_images(session, parse(text).walk())
    return [x._replace(examples=sorted(by_text[x.query].union(x.examples))) for x in found]
