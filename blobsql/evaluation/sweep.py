"""`tune`: find the best value of a segmenter's parameter for each label (second paper, 5.3)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from blobsql import paths
from blobsql.client.collection import Collection
from blobsql.drawing.terminal import aligned
from blobsql.errors import UsageError, suggestion
from blobsql.evaluation.ground_truth import Labels
from blobsql.evaluation.query_sampling import draw_sample
from blobsql.evaluation.query_sets import find_rule, parse_sets
from blobsql.evaluation.report import Evaluation, as_dict, label_text
from blobsql.evaluation.trials import Progress, evaluate
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, following
from blobsql.text import printable, quoted
from blobsql.vision import segmenters

_FACTORS = (0.5, 0.75, 1, 1.25, 1.5)  # of the collection's value, where none are given
_SET = "tuned"


@dataclass(frozen=True)
class Sweep:
    """An evaluation for each value of `option`. `str` gives a table."""

    option: str
    evaluations: Mapping[Any, Evaluation]

    @property
    def labels(self) -> list[str]:
        return next(iter(self.evaluations.values())).labels

    def best(self, label: str | None = None) -> Any:
        """Return the most precise value for a label, or for all. A tie goes to the first tried."""
        return max(
            self.evaluations, key=lambda x: self.evaluations[x].summary(_SET, label).precision.mean
        )

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for JSON: the best values, and the summaries for each one tried."""
        return {
            "option": self.option,
            "best": self.best(),
            "labels": {label: self.best(label) for label in self.labels},
            "tried": [
                {"value": value, "summaries": [as_dict(row) for row in evaluation.summaries()]}
                for value, evaluation in self.evaluations.items()
            ],
        }

    def __str__(self) -> str:
        table = [["label", *(printable(str(x)) for x in self.evaluations), "best"]]
        for label in [*self.labels, None]:
            rows = [evaluation.summary(_SET, label) for evaluation in self.evaluations.values()]
            cells = [f"{row.precision.mean:.3f} ({row.area or 0:.0%})" for row in rows]
            table.append([label_text(label), *cells, printable(str(self.best(label)))])
        k = next(iter(self.evaluations.values())).k
        note = f"P@{k} for each {self.option}. In brackets: the query blob's median area."
        return "\n".join([*aligned(table), "", note])


def tune(
    collection: Collection,
    labels: Labels | None = None,
    option: str = "threshold",
    values: Sequence[Any] = (),
    *,
    query: str = "center",
    k: int = 15,
    images: int | Iterable[int] = 50,
    only: Iterable[str] | None = None,
    rule: str = "enclosed",
    seed: int = 0,
    jobs: int | None = None,
    progress: Progress = iter,
) -> Sweep:
    """Segment a sample anew with each value of `option`, and run the query set `query` on it.

    `images` is how many of each label to draw, or the ids to use. Their files must still be there.
    Each attempt is rolled back, so the database is left as it was. See `evaluate` for the rest.
    """
    parse_sets(query)
    find_rule(rule)
    sample = draw_sample(collection, labels, only, images, seed, labelled_only=False)
    if following.was_followed(collection.session, collection.name):
        raise UsageError(
            f"the pictures of collection {quoted(collection.name)} are a followed table's",
            "Its paths and URLs may be read only under a worker's roots.",
            "Ingest a sample of the files into another collection, and tune that.",
        )
    recipe = catalog.full_recipe(collection.session, collection.name)
    recipes = _recipes_to_try(recipe, option, values)
    image_ids = sorted(set(sample.distractors).union(*sample.queries.values()))
    files = [_path_of(sample.sources[image]["path"], image) for image in image_ids]
    labels_of = [[x for x in sample.queries if image in sample.members[x]] for image in image_ids]

    evaluations = {}
    for value in progress(list(recipes)):
        with collection.session.connection.transaction(force_rollback=True):
            scratch = Collection(collection.session, f"tuning {uuid4().hex}")
            catalog.create(scratch.session, scratch.name, recipes[value])
            report = scratch.ingest(files, jobs=jobs)
            for path, reason in report.failed:
                raise UsageError(f"can't segment {quoted(path, 500)} anew: {reason}")
            evaluations[value] = evaluate(
                scratch,
                dict(zip(report.ids, labels_of, strict=True)),
                {_SET: query},
                k=k,
                depth=k,
                queries=len(image_ids),
                rule=rule,
            )
    return Sweep(option, evaluations)


def _recipes_to_try(recipe: Recipe, option: str, values: Sequence[Any]) -> dict[Any, Recipe]:
    """Return the recipe for each value, having checked them all."""
    if option not in recipe.parameters:
        advice = suggestion(option, recipe.parameters)
        raise UsageError(f"{recipe.name} has no parameter {quoted(option)}{advice}")
    current = recipe.parameters[option]
    if not values and not (isinstance(current, float) and current):
        raise UsageError(f"give the values of {quoted(option)} to try; it is now {current!r}")
    tried = values or [float(f"{current * factor:.3g}") for factor in _FACTORS]
    return {x: segmenters.prepare(recipe.with_options({option: x})) for x in tried}


def _path_of(path: str | None, image: int) -> str:
    if path is None:
        raise UsageError(
            f"image i{image} was not ingested from a file", hint="Tune on a collection of files."
        )
    return paths.to_local(path)
