"""`Evaluation`: each query's result, and the means for each query set and label."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Any, NamedTuple

from blobsql.drawing.terminal import aligned
from blobsql.errors import UsageError
from blobsql.evaluation import metrics
from blobsql.evaluation.metrics import Estimate
from blobsql.text import printable, quoted

EVERY_LABEL = "(all)"


class Trial(NamedTuple):
    """One query's ranking, scored against one label of its query image.

    `area` is the share of the picture that the first example covers. `relevant` counts the other
    images with that label, `hits` are the ranks at which they were found, and `score` is that of
    the k-th result. An image that lacks a blob for the query finds nothing, and has no `area`.
    """

    set: str
    label: str
    image_id: int
    bindings: Mapping[str, str]
    area: float | None
    relevant: int
    hits: tuple[int, ...]
    precision: float
    average_precision: float
    score: float | None


class Summary(NamedTuple):
    """A query set's means for one label or, if `label` is None, the mean over all labels.

    `gain` is its precision minus that of the first set, paired by query. `chance` is the precision
    of a random order, and `area` the median of the trials' areas.
    """

    set: str
    label: str | None
    queries: int
    unanswered: int
    chance: float
    precision: Estimate
    average_precision: Estimate
    gain: Estimate
    area: float | None


@dataclass(frozen=True)
class Evaluation:
    """Query sets run on one collection. `str` gives a table.

    `images` counts those searched, and `unlabelled` those of them that have no label.
    `unknown` are the names or ids that were given a label, but match no image.
    """

    collection: str
    sets: Mapping[str, str]
    rule: str
    k: int
    depth: int
    images: int
    unlabelled: int
    unknown: Sequence[int | str] = field(repr=False)
    trials: Sequence[Trial] = field(repr=False)

    @cached_property
    def labels(self) -> list[str]:
        """The labels that were evaluated."""
        return list(dict.fromkeys(trial.label for trial in self.trials))

    @cached_property
    def _groups(self) -> dict[tuple[str, str], list[Trial]]:
        groups: dict[tuple[str, str], list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault((trial.set, trial.label), []).append(trial)
        return groups

    def groups(self, name: str, label: str | None = None) -> list[list[Trial]]:
        """Return the trials of the set `name`, as a list for each label, or for only `label`."""
        try:
            return [self._groups[name, x] for x in (self.labels if label is None else [label])]
        except KeyError:
            problem = f"no queries were run for set {quoted(name)} and label {quoted(label)}"
            raise UsageError(problem) from None

    def summary(self, name: str, label: str | None = None) -> Summary:
        """Return a set's means for one label, or over all."""
        groups, firsts = self.groups(name, label), self.groups(next(iter(self.sets)), label)
        gains = (
            [trial.precision - first.precision for trial, first in zip(*pair, strict=True)]
            for pair in zip(groups, firsts, strict=True)
        )
        trials = [trial for group in groups for trial in group]
        areas = [trial.area for trial in trials if trial.area is not None]
        return Summary(
            name,
            label,
            queries=len(trials),
            unanswered=len(trials) - len(areas),
            chance=fmean(group[0].relevant for group in groups) / (self.images - 1),
            precision=_estimate(groups, lambda trial: trial.precision),
            average_precision=_estimate(groups, lambda trial: trial.average_precision),
            gain=metrics.estimate(gains, lowest=-1),
            area=median(areas) if areas else None,
        )

    def summaries(self) -> list[Summary]:
        """Return the summary of each set for each label, and then over all labels."""
        return [self.summary(name, label) for label in [*self.labels, None] for name in self.sets]

    def curve(self, name: str, label: str | None = None) -> list[Estimate]:
        """Return a set's precision at each of `metrics.RECALLS`."""
        curves = [
            [metrics.curve(trial.hits, trial.relevant) for trial in group]
            for group in self.groups(name, label)
        ]
        return [
            metrics.estimate([points[n] for points in group] for group in curves)
            for n in range(len(metrics.RECALLS))
        ]

    def plot(self, path: "str | os.PathLike[str]") -> None:
        """Draw precision against recall for each label, in a PNG, SVG or PDF file."""
        from blobsql.evaluation import plots

        curves = {
            EVERY_LABEL if label is None else label: {x: self.curve(x, label) for x in self.sets}
            for label in [None, *self.labels[: plots.MOST_PANELS - 1]]
        }
        plots.precision_recall(curves, path)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for JSON: the settings, `summaries` and `trials`."""
        names = ("collection", "sets", "rule", "k", "depth", "images", "unlabelled", "unknown")
        return {name: getattr(self, name) for name in names} | {
            "summaries": [as_dict(summary) for summary in self.summaries()],
            "trials": [as_dict(trial) for trial in self.trials],
        }

    def __str__(self) -> str:
        first = next(iter(self.sets))
        mean_average = "mAP" if self.depth >= self.images - 1 else f"mAP@{self.depth}"
        table = [["label", "queries", "chance", "set", f"P@{self.k}", mean_average, "P vs first"]]
        for row in self.summaries():
            lead = [label_text(row.label), f"{row.queries:,}", f"{row.chance:.3f}"]
            table.append(
                (lead if row.set == first else [""] * len(lead))
                + [printable(row.set), row.precision.text(), row.average_precision.text()]
                + ["" if row.set == first else row.gain.text("+.3f")]
            )
        columns = len(table[0]) - (len(self.sets) == 1)
        return "\n".join([*aligned([row[:columns] for row in table]), "", *self._notes()])

    def _notes(self) -> list[str]:
        notes = [
            f"{self.images:,} images searched. In brackets: {metrics.CONFIDENCE:.0%} confidence "
            "intervals."
        ]
        if self.unlabelled:
            notes.append(f"{self.unlabelled:,} images have no label, and count as misses.")
        if self.unknown:
            count, first = len(self.unknown), quoted(self.unknown[0])
            notes.append(f"{count:,} labelled images, such as {first}, are not in the collection.")
        for name in self.sets:
            if count := self.summary(name).unanswered:
                notes.append(f"{quoted(name)}: {count:,} queries lacked a blob, and count as 0.")
        return notes


def label_text(label: str | None) -> str:
    """Return a label as a table shows it. None stands for all labels."""
    return EVERY_LABEL if label is None else printable(label)


def as_dict(row: NamedTuple) -> dict[str, Any]:
    """Return a named tuple as a dict, with each `Estimate` in it as a dict too."""
    return {name: as_dict(x) if isinstance(x, Estimate) else x for name, x in row._asdict().items()}


def _estimate(groups: list[list[Trial]], measure: Callable[[Trial], float]) -> Estimate:
    return metrics.estimate([measure(trial) for trial in group] for group in groups)
