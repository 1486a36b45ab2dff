"""Precision from people's relevance judgements, made on the web page or through `judge`."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from blobsql.drawing.terminal import aligned
from blobsql.evaluation import metrics
from blobsql.evaluation.metrics import Estimate
from blobsql.evaluation.report import label_text
from blobsql.store.judgements import Round


class Verdict(NamedTuple):
    """The judged precision of one query by one criterion or, if `query` is None, of all queries.

    `shown` and `ticked` are means per round. For one query, the confidence interval is over its
    rounds. For all, it is over the queries, since rounds of one query are not independent.
    """

    criterion: str
    query: str | None
    rounds: int
    judges: int
    shown: float
    ticked: float
    precision: Estimate
    collection: str | None = None
    variant: str = ""


def verdicts(rounds: Iterable[Round]) -> list[Verdict]:
    """Summarise rounds of judgements: for each criterion, each query and then all queries.

    The images that a query's examples came from match it trivially, so they are left out.
    """
    criteria: dict[str, dict[tuple[str | None, str, str], list[Round]]] = {}
    for judged in rounds:
        ticked = [x for x in judged.ticked if x not in judged.examples]
        if shown := [x for x in judged.shown if x not in judged.examples]:
            queries = criteria.setdefault(judged.criterion, {})
            others = judged._replace(shown=shown, ticked=ticked)
            search = (judged.collection, judged.query, judged.variant or "")
            queries.setdefault(search, []).append(others)
    found = []
    for criterion, queries in sorted(criteria.items()):
        for (collection, query, variant), some in queries.items():
            verdict = _verdict(criterion, query, [[one] for one in some])
            found.append(verdict._replace(collection=collection, variant=variant))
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
    """Return verdicts as a table of text."""
    lines = [["criterion", "rounds", "judges", "ticked", "precision", "collection", "query"]]
    for row in rows:
        counts = [f"{row.rounds:,}", f"{row.judges:,}", f"{row.ticked:.2f} of {row.shown:.3g}"]
        search = f"{row.query} -- {row.variant}" if row.variant else row.query
        about = [row.collection or "", label_text(search)]
        lines.append([row.criterion, *counts, row.precision.text(), *about])
    return "\n".join(aligned(lines))
