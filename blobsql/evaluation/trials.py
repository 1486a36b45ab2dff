"""`evaluate`: run query sets, and score their rankings against ground-truth labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from blobsql.client.collection import Collection
from blobsql.errors import UsageError
from blobsql.evaluation import metrics
from blobsql.evaluation.ground_truth import Labels
from blobsql.evaluation.query_sampling import draw_sample
from blobsql.evaluation.query_sets import SETS, choose_examples, find_rule, parse_sets
from blobsql.evaluation.report import Evaluation, Trial
from blobsql.model.result import Result

# Wraps a loop, as tqdm and rich.progress.track do.
Progress: TypeAlias = Callable[[Sequence[Any]], Iterable[Any]]


def evaluate(
    collection: Collection,
    labels: Labels | None = None,
    sets: str | Iterable[str] | Mapping[str, str] = tuple(SETS),
    *,
    k: int = 20,
    depth: int = 1000,
    queries: int | Iterable[int] = 20,
    only: Iterable[str] | None = None,
    rule: str = "enclosed",
    seed: int = 0,
    labelled_only: bool = False,
    progress: Progress = iter,
) -> Evaluation:
    """Measure how well queries made from an image find the other images with its label.

    `labels` maps images, by id or by name, to a label or several; by default they are the names of
    the folders. `sets` are names from SETS or queries over :image, :blob, :other and :center.
    `queries` is how many images of each label to draw, or the ids to use. Each ranking is read to
    `depth`, and at least to `k`. With `labelled_only`, images without a label are not searched.
    """
    if k < 1 or depth < 0:
        raise UsageError(f"k can't be {k} and depth {depth}", hint="Use 1 or more.")
    parsed, blob_rule, depth = parse_sets(sets), find_rule(rule), max(depth, k)
    sample = draw_sample(collection, labels, only, queries, seed, labelled_only)
    among = list(sample.sources) if labelled_only else None
    search = partial(collection.query, k=depth, among=among)

    labels_of: dict[int, list[str]] = {}  # an image is ranked once, however many labels it has
    for label, images in sample.queries.items():
        for image in images:
            labels_of.setdefault(image, []).append(label)

    trials: list[Trial] = []
    for image in progress(list(labels_of)):
        found = choose_examples(image, collection.image(image).blobs, blob_rule)
        for name, template in parsed.items():
            bindings = {slot: found[slot].binding for slot in template.slots if slot in found}
            rows: Sequence[Result] = ()
            if len(bindings) == len(set(template.slots)):
                rows = search(template.text, bindings=bindings, exclude=[image])
            area = found[template.slots[0]].area if rows else None
            trials += (
                Trial(
                    name,
                    x,
                    image,
                    bindings,
                    area,
                    *_score_ranking(rows, sample.members[x], k, depth),
                )
                for x in labels_of[image]
            )
    places = {label: place for place, label in enumerate(sample.queries)}
    return Evaluation(
        collection.name,
        {name: template.text for name, template in parsed.items()},
        rule,
        k,
        depth,
        images=len(sample.sources),
        unlabelled=len(set(sample.sources).difference(*sample.members.values())),
        unknown=sample.unknown,
        trials=sorted(trials, key=lambda trial: places[trial.label]),
    )


def _score_ranking(
    rows: Sequence[Result], members: set[int], k: int, depth: int
) -> tuple[int, tuple[int, ...], float, float, float | None]:
    """Return the fields of a Trial from `relevant` on. `members` include the query image."""
    relevant, hits = len(members) - 1, tuple(row.rank for row in rows if row.image_id in members)
    average = metrics.average_precision(hits, relevant, depth)
    return relevant, hits, metrics.precision(hits, k), average, rows[:k][-1].score if rows else None
