"""Procedures that label blobs from examples, and that find doubtful labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from blobsql.engine import label_audit
from blobsql.engine.search import Selection
from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.model.arrays import Ints
from blobsql.model.distances import WeightedFeature
from blobsql.model.spelling import fold
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store import blobs, catalog, descriptor_arrays, index, selection
from blobsql.store.session import Row, Session
from blobsql.vision import features

_BATCH = 64  # examples per search, since a search holds a score for each example and blob


def classify(
    session: Session,
    labels: object,
    min_score: float | None,
    weights: object,
    among: "Ints | None" = None,
    keys: Sequence[str] | None = None,
    **options: Any,
) -> Iterator[Row]:
    """Return each blob that scores `min_score` or more, with the label of its nearest example.

    `labels` maps each label to its examples, which are blob ids or saved names.
    """
    examples = [
        (label, example)
        for label, given in (labels.items() if isinstance(labels, Mapping) else ())
        for example in (given if isinstance(given, list) else [given])
    ]
    if not examples or not all(type(example) in (int, str) for _, example in examples):
        raise UsageError(
            "labels must give blob ids or saved examples for each label",
            hint='For example: {"tiger": [12, 40], "grass": [":grass"]}',
        )
    best: dict[int, Row] = {}
    searched = None
    for start in range(0, len(examples), _BATCH):
        batch = examples[start : start + _BATCH]
        query = tree.Junction.of("OR", *(arguments.like(example, weights) for _, example in batch))
        plan, collection = prepare(session, Request(query, **options), by_blob=True)
        if searched not in (None, collection.name):
            raise UsageError(
                "the examples are in several collections", hint="Name the one to label."
            )
        searched, cutoff = collection.name, collection.recipe.cutoff
        threshold = arguments.fraction("min_score", cutoff if min_score is None else min_score)
        allowed = selection.blobs_of(session, arguments.among(session, searched, among, keys))
        found = index.of(session, collection).rank(
            plan, None, threshold, Selection(allowed), by_blob=True
        )
        scored = found.scored
        columns = scored.ids, found.image_ids, scored.term_scores.argmax(axis=1), scored.scores
        for blob, image, place, score in zip(
            *(np.asarray(x).tolist() for x in columns), strict=True
        ):
            if blob not in best or score > best[blob]["score"]:
                label = batch[place][0]
                best[blob] = {"blob_id": blob, "image_id": image, "label": label, "score": score}
    return iter(sorted(best.values(), key=lambda row: (-row["score"], row["blob_id"])))


def audit(session: Session, collection: str | None, k: int | None) -> list[Row]:
    """Return the `k` blobs whose labels are most doubtful, each with a suggested label."""
    k, found = arguments.limit(k), catalog.find(session, collection or catalog.DEFAULT)
    weights = {name: weight for name, weight in found.recipe.weights.items() if weight}
    spaces = {name: features.find(name).space.of(found.recipe.model) for name in weights}
    rows = descriptor_arrays.labelled(session, found.name, weights)
    for name, space in spaces.items():
        rows = list(compress(rows, space.valid(*descriptor_arrays.concatenate(rows, name))))

    # Spellings of one label count as one, and are reported by the commonest.
    spellings = Counter(row["label"] for row in rows)
    names = {fold(label): label for label, _ in reversed(spellings.most_common())}
    if len(names) < 2:
        return []
    numbers = {name: number for number, name in enumerate(names)}
    number_of = {label: numbers[fold(label)] for label in spellings}
    labels = np.array([number_of[row["label"]] for row in rows])
    weighted = [WeightedFeature(name, weights[name], space) for name, space in spaces.items()]
    columns = {x: spaces[x].stack(*descriptor_arrays.concatenate(rows, x)) for x in spaces}
    rivals, nearest, scores = label_audit.audit_labels(
        weighted, columns, labels, session.check_cancel
    )
    worst = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)][:k]
    suggestions = list(names.values())
    origins = blobs.keys_and_paths(session, [rows[place]["id"] for place in worst])
    return [
        {
            "rank": rank,
            "blob_id": rows[place]["id"],
            "image_id": rows[place]["image_id"],
            "label": rows[place]["label"],
            "suggested": suggestions[rivals[place]],
            "score": float(scores[place]),
            "nearest_blob_id": rows[nearest[place]]["id"],
            "key": origin["key"],
            "path": origin["path"],
        }
        for rank, place in enumerate(worst.tolist(), 1)
        if (origin := origins.get(rows[place]["id"]))  # unless it has just been removed
    ]
