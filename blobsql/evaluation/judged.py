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
    """The rounds by one criterion on one query or, where `query` is None, on all.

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


def verdicts(rounds: Iterable[Round]) -> list[Verdict]:
    """Sum up what `judgements` returned: for each criterion, each query and then all."""
    criteria: dict[str, dict[str, list[Round]]] = {}
    for judged in rounds:
        criteria.setdefault(judged.criterion, {}).setdefault(judged.query, []).append(judged)
    found = []
    for criterion, queries in sorted(criteria.items()):
        found += [_verdict(criterion, x, [[one] for one in some]) for x, some in queries.items()]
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
    lines = [["criterion", "rounds", "judges", "ticked", "precision", "query"]]
    for row in rows:
        counts = [f"{row.rounds:,}", f"{row.judges:,}", f"{row.ticked:.2f} of {row.shown:.3g}"]
        lines.append([row.criterion, *counts, row.precision.text(), label_text(row.query)])
    return "\n".join(aligned(lines))
