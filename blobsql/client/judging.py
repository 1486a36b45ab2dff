"""The calls that record people's verdicts on results (second paper, 4 and 6)."""

from collections.abc import Iterable
from operator import index

from blobsql.client.scope import Scoped
from blobsql.errors import UsageError, suggestion
from blobsql.language import tree
from blobsql.store import judgements, library
from blobsql.store.judgements import Round
from blobsql.text import quoted

CRITERIA = ("meaning", "looks")
LONGEST_JUDGE = 100


class Judging(Scoped):
    def judge(
        self,
        query_text: str | tree.Query,
        criterion: str,
        shown: Iterable[int],
        ticked: Iterable[int],
        judge: str = "",
        collection: str | None = None,
    ) -> None:
        """Record one round: the image ids `shown`, in rank order, and those that were `ticked`.

        `criterion` is "meaning" or "looks". The query is stored as the language prints it, so
        that rounds on the same query have the same text.
        """
        images, ticks = [index(x) for x in shown], [index(x) for x in ticked]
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

        text = str(parse(str(query_text)))
        found = library.listed(self.session, self._named(collection), images)
        if len({image.collection for image in found}) > 1:
            raise UsageError("the images of a round must be in one collection")
        judgements.add(self.session, Round(text, criterion, judge, images, ticks))

    def judgements(self, collection: str | None = None) -> list[Round]:
        """Return every round, oldest first, without the images that have since been removed."""
        return judgements.read(self.session, self._named(collection))
