"""Precision as people judged it, on the judging page or through `judge`."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from blobsql.drawing.terminal import aligned
from blobsql.evaluation import metrics
from blobsql.evaluation.metrics import Estimate
from blobsql.evaluation.report import label_text
from blobsql.store.judgements import Round


class Verdict(NamedTuple):
    """The rounds by one criterion on a collection's query or, where `query` is None, on all.

    `shown` and `ticked` are means for a round. For one query the interval is over its rounds. For
    all it is over the queries, each counting once, since rounds on the same results agree.
    """

    criterion: str
    query: str | None
    rounds: int
    judges: int
    shown: float
    ticked: float
    precision: Estimate
    collection: str | None = None


def verdicts(rounds: Iterable[Round]) -> list[Verdict]:
    """Sum up what `judgements` returned: for each criterion, each query and then all.

    The images that a query's examples came from match it for free, so they are left out.
    """
    criteria: dict[str, dict[tuple[str | None, str], list[Round]]] = {}
    for judged in rounds:
        ticked = [x for x in judged.ticked if x not in judged.examples]
        if shown := [x for x in judged.shown if x not in judged.examples]:
            queries = criteria.setdefault(judged.criterion, {})
            others = judged._replace(shown=shown, ticked=ticked)
            queries.setdefault((judged.collection, judged.query), []).append(others)
    found = []
    for criterion, queries in sorted(criteria.items()):
        found += [
            _verdict(criterion, query, [[one] for one in some])._replace(collection=collection)
            for (collection, query), some in queries.items()
        ]
        found.append(_verdict(criterion, None, list(queries.values())))
    return found


def _verdict(criterion: str, query: str | None, samples: Sequence[Sequence[Round]]) -> Verdict:
    precisions = [fmean(len(x.ticked) / len(x.shown) for x in sample) for sample in samples]
    return Verdict(
        criterion,
        query,
        rounds=sum(map(len, samples)),
        judges=len({x.judge for sample in samples for x in sample}),
        shown=fmean(fmean(len(x.shown) for x in sample) for sample in samples),
        ticked=fmean(fmean(len(x.ticked) for x in sample) for sample in samples),
        precision=metrics.estimate([precisions]),
    )


def table(rows: Iterable[Verdict]) -> str:
    lines = [["criterion", "rounds", "judges", "ticked", "precision", "collection", "query"]]
    for row in rows:
        counts = [f"{row.rounds:,}", f"{row.judges:,}", f"{row.ticked:.2f} of {row.shown:.3g}"]
        about = [row.collection or "", label_text(row.query)]
        lines.append([row.criterion, *counts, row.precision.text(), *about])
    return "\n".join(aligned(lines))
