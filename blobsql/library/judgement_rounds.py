"""Record and read relevance judgements: which results people ticked (second paper, 4 and 6)."""

from contextlib import suppress
from uuid import UUID, uuid4

from blobsql.errors import QueryError, UsageError, suggestion
from blobsql.language import tree
from blobsql.store import blobs, inventory, judgements, locks
from blobsql.store.judgements import Round
from blobsql.store.session import Writer
from blobsql.text import quoted

CRITERIA = ("meaning", "looks")
LONGEST_JUDGE = 100


def record(session: Writer, collection: str | None, judged: Round, round_id: UUID | None) -> None:
    """Check a round of judgements and store it, replacing any with the same `round_id`.

    Its query is stored in the standard form, so that two spellings count as one query.
    """
    query, criterion, judge, images, ticks, *_ = judged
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
    from blobsql.language.parser import parse

    checked = judged._replace(query=str(parse(query)))

    def work() -> None:
        found, _ = locks.read_locked(
            session, lambda: (inventory.require(session, collection, images), images)
        )
        if len({image.collection for image in found}) > 1:
            raise UsageError("the images of a round must be in one collection")
        judgements.put(session, round_id or uuid4(), checked)

    locks.in_transaction(session, work)


def read(session: Writer, collection: str | None) -> list[Round]:
    """Return the rounds, oldest first, each with the images that its query's examples are from."""
    from blobsql.language.parser import parse

    found = judgements.read(session, collection)
    nodes: dict[str, list[tree.Node]] = {judged.query: [] for judged in found}
    for text in nodes:
        with suppress(QueryError):  # plain SQL can store any text
            nodes[text] += parse(text).walk()
    named = {x.id for some in nodes.values() for x in some if isinstance(x, tree.BlobId)}
    owners = {blob: row["image_id"] for blob, row in blobs.by_id(session, named, None).items()}
    examples = {
        text: {x.id for x in some if isinstance(x, tree.ImageId)}
        | {owners[x.id] for x in some if isinstance(x, tree.BlobId) and x.id in owners}
        for text, some in nodes.items()
    }
    return [judged._replace(examples=sorted(examples[judged.query])) for judged in found]
