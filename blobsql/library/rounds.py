"""Record people's verdicts on results (second paper, 4 and 6)."""

from blobsql.errors import UsageError, suggestion
from blobsql.store import inventory, judgements, turns
from blobsql.store.judgements import Round
from blobsql.store.session import Writer
from blobsql.text import quoted

CRITERIA = ("meaning", "looks")
LONGEST_JUDGE = 100


def record(session: Writer, collection: str | None, judged: Round) -> None:
    """Check a round and store it, with its query as the language prints it."""
    query, criterion, judge, images, ticks = judged
    if criterion not in CRITERIA:
        advice = suggestion(criterion, CRITERIA)
        raise UsageError(f"unknown criterion {quoted(criterion)}{advice}")
    if len(judge) > LONGEST_JUDGE or not judge.isprintable():
        hint = f"Use at most {LONGEST_JUDGE} printable characters."
        raise UsageError(f"{quoted(judge)} can't name a judge", hint=hint)
    if not images or len(set(images)) < len(images):
        raise UsageError("a round shows at least one image, and each image once")
    if strays := set(ticks).difference(images):
        raise UsageError(f"image i{min(strays)} was ticked but not shown")
    from blobsql.language.parser import parse

    checked = judged._replace(query=str(parse(query)))

    def work() -> None:
        found, _ = turns.settled(
            session, lambda: (inventory.listed(session, collection, images), images)
        )
        if len({image.collection for image in found}) > 1:
            raise UsageError("the images of a round must be in one collection")
        judgements.add(session, checked)

    turns.atomically(session, work)
