"""Learn from marks, in the same way for one query as for a name that `teach` stores."""

from collections.abc import Sequence

from blobsql.model.example import Example
from blobsql.model.recipe import Recipe
from blobsql.procedures import phrases
from blobsql.store import saved_names
from blobsql.store.catalog import Snapshot
from blobsql.store.saved_names import Mark
from blobsql.store.session import Session
from blobsql.vision import learning


def of_base(
    session: Session, collection: Snapshot, name: str, example: Example
) -> tuple[list[Mark], str | None]:
    """Return the marks and words of a name that new marks extend, given the name's example.

    The marks of a name that another collection shares are private, so it counts as one good mark.
    """
    marks, words = saved_names.read_marks(session, collection.name, name)
    return (marks, words) if marks or words else ([Mark(True, example, None)], None)


def latest(marks: Sequence[Mark], recipe: Recipe) -> list[Mark]:
    """Keep only the last mark of each blob. Blobs with the same descriptors count as one."""
    trimmed = (x._replace(example=learning.relevant(x.example, recipe)) for x in marks)
    return [*{(x.example.scope, *x.example.descriptors.values()): x for x in trimmed}.values()]


def learn(
    session: Session, collection: Snapshot, marks: Sequence[Mark], words: str | None
) -> Example:
    """Return the example that some marks and words teach."""
    described = phrases.descriptors(session, collection, [words]) if words else []
    return learning.learn(
        collection.recipe,
        [x.example for x in marks if x.good],
        [x.example for x in marks if not x.good],
        Example("blob", described[0]) if described else None,
        session.check_cancel,
    )
