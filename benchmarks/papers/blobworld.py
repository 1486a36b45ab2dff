"""Repeat section 5.3 and figures 11 and 12 of the Blobworld paper on Corel-5k.

    python -m benchmarks.papers.blobworld DATA/corel5k [--plots docs/images]

Every third image of a category is a trial query, and the rest are reported. As in the paper, each
kind of query gets its own weights for each category: the candidate with the best precision on the
trial queries. Nothing stays in the database.
"""

import argparse
import csv
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import bootstrap, linregress

import blobsql
from blobsql.evaluation import Evaluation, evaluate
from blobsql.evaluation.query_sets import enclosed

K = 20
CROWD = 50  # the rank that figure 12 looks at
KEYWORDS = {
    "tigers": "tiger",
    "zebras": "zebra",
    "horses": "horses",
    "polar bears": "polar",
    "brown bears": "grizzly",
    "aircraft": "plane",
}
AIRCRAFT_CDS = ("10000", "34000")  # elsewhere "plane" is a misspelt "plain"
DISTINCTIVE = ("tigers", "zebras", "horses")

GLOBAL, GLOBAL_COLOR = "global histograms", "global colour alone"
TWO_BLOBS, BACKGROUND, SHAPED = "two blobs", "blob and background", "with shape and position"
RULES = ("enclosed", "textured")
TEXTURES = (0.5, 2, 8, 32)
# For each kind of query, its candidates: a rule for choosing the blob, and a query.
KINDS = {
    GLOBAL: [(RULES[0], f"like(:image, texture={t})") for t in (0, 0.125, 0.25, 1, 4, *TEXTURES)],
    TWO_BLOBS: [
        (rule, f"like(:blob, texture={t}) AND like(:other, texture={t}) WEIGHT {weight}")
        for rule, t, weight in product(RULES, TEXTURES, (0.5, 1))
    ],
    BACKGROUND: [
        (rule, f"like(:blob, texture={t}, background={weight})")
        for rule, t, weight in product(RULES, TEXTURES, (1, 2, 4))
    ],
    SHAPED: [
        (rule, f"like(:blob, texture={t}, background={weight}, shape=0.25, position=0.5)")
        for rule, t, weight in product(RULES, TEXTURES, (1, 2, 4))
    ],
    GLOBAL_COLOR: [(RULES[0], "like(:image, texture=0)")],
}


def ingest(collection: blobsql.Collection, folder: Path) -> dict[str, list[int]]:
    """Store every image, and return each category's, in the order of their paths."""
    with (folder / "labels.tsv").open() as file:
        rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: row["path"])
    ids = collection.ingest([folder / row["path"] for row in rows], recipe="blobworld").ids
    return {
        category: [
            image
            for image, row in zip(ids, rows, strict=True)
            if word in row["keywords"].split() and (word != "plane" or row["cd"] in AIRCRAFT_CDS)
        ]
        for category, word in KEYWORDS.items()
    }


class Experiment:
    def __init__(self, collection: blobsql.Collection, categories: dict[str, list[int]]) -> None:
        self.collection, self.categories = collection, categories
        self.labels: dict[int, list[str]] = {}
        for category, images in categories.items():
            for image in images:
                self.labels.setdefault(image, []).append(category)
        self.trial = {image for images in categories.values() for image in images[::3]}

    def choose(self, kind: str) -> dict[str, tuple[str, str]]:
        """Return each category's best candidate on the trial queries."""
        precisions = {}
        for rule in RULES:
            if texts := [text for wanted, text in KINDS[kind] if wanted == rule]:
                found = evaluate(
                    self.collection, self.labels, texts, k=K, depth=K, queries=self.trial, rule=rule
                )
                for row in found.summaries():
                    precisions.setdefault(row.label, {})[rule, row.set] = row.precision.mean
        return {x: max(precisions[x], key=precisions[x].get) for x in self.categories}

    def report(self, chosen: dict[str, dict[str, tuple[str, str]]], **options) -> Evaluation:
        """Run the chosen candidates on the other queries, and join the outcomes."""
        options |= {"queries": set(self.labels) - self.trial}
        trials = []
        for category, kind in product(self.categories, chosen):
            rule, text = chosen[kind][category]
            found = evaluate(
                self.collection, self.labels, {kind: text}, only=[category], rule=rule, **options
            )
            trials += found.trials
        return replace(found, sets=dict.fromkeys(chosen, ""), trials=trials, unlabelled=0)


def taught(experiment: Experiment) -> None:
    """Mark each query blob's top K, teach blobs and whole images alike, and score the rest."""
    collection, precisions = experiment.collection, []
    for category in DISTINCTIVE:
        members, found = set(experiment.categories[category]), []
        for image in sorted(members - experiment.trial):
            blob = max(collection.image(image).blobs, key=enclosed)
            rows = collection.query(blobsql.like(blob), K, exclude=[image])
            marked = {image: blob.id} | {row.image_id: row.matches[0]["blob_id"] for row in rows}
            for names in (marked, {x: f"i{x}" for x in marked}):
                marks = {
                    "good": [name for x, name in names.items() if x in members],
                    "bad": [name for x, name in names.items() if x not in members],
                }
                rows = collection.query(":q", K, bindings={"q": marks}, exclude=marked)
                found.append(np.mean([row.image_id in members for row in rows]))
        precisions.append(np.reshape(found, (-1, 2)).mean(axis=0))
        print(f"taught, {category}: blobs, then global histograms: {precisions[-1].round(3)}")
    print(f"taught blobs / taught histograms: {np.divide(*np.mean(precisions, axis=0)):.2f}")


def ratio(found: Evaluation, kind: str, baseline: str) -> str:
    """Compare mean precisions over the distinctive categories, resampling each one's queries."""
    tables = [
        np.array([[t.precision for t in found.groups(x, label)[0]] for x in (kind, baseline)])
        for label in DISTINCTIVE
    ]

    def means(*places: np.ndarray) -> np.ndarray:
        return np.mean([x[:, at].mean(1) for x, at in zip(tables, places, strict=True)], axis=0)

    places = [np.arange(table.shape[1]) for table in tables]
    resampled = bootstrap(places, lambda *at: np.divide(*means(*at)), n_resamples=2000, rng=0)
    (ours, theirs), (low, high) = means(*places), resampled.confidence_interval
    return f"{ours:.3f} / {theirs:.3f} = {ours / theirs:.2f} ({low:.2f}, {high:.2f})"


def figure_12(found: Evaluation) -> Figure:
    """Plot each query's precision against the score of its last result."""
    scores, precisions = np.array([(x.score, x.precision) for x in found.trials]).T
    line = linregress(scores, precisions)
    print(f"score at rank {CROWD} against P@{CROWD}: r = {line.rvalue:.2f}")

    figure = Figure((7, 4), dpi=110, layout="constrained")
    axes = figure.add_subplot(xlabel=f"score at rank {CROWD}", ylabel=f"precision at {CROWD}")
    for label, marker in zip(found.labels, "os^vDP", strict=True):
        points = np.array([(x.score, x.precision) for x in found.trials if x.label == label])
        axes.scatter(*points.T, 18, marker=marker, alpha=0.7, linewidths=0, label=label)
    ends = np.array([scores.min(), scores.max()])
    axes.plot(ends, line.intercept + line.slope * ends, "k", label=f"r = {line.rvalue:.2f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="Corel-5k, with images/ and labels.tsv")
    parser.add_argument("--plots", type=Path, help="a folder for the two figures")
    parser.add_argument("--taught", action="store_true", help="only the part with teaching")
    arguments = parser.parse_args()

    with blobsql.connect() as db, db.connection.transaction(force_rollback=True):
        collection = db.collection("blobworld paper")
        experiment = Experiment(collection, ingest(collection, arguments.folder))
        taught(experiment)
        if arguments.taught:
            return
        chosen = {kind: experiment.choose(kind) for kind in KINDS}
        found = experiment.report(chosen, k=K, depth=len(collection.images()))
        # Scores compare only under the same weights, so these are the paper's, from its figure 7.
        crowds = experiment.report(
            {TWO_BLOBS: dict.fromkeys(KEYWORDS, (RULES[0], "two-blobs"))}, k=CROWD, depth=CROWD
        )

    for category, kind in product(KEYWORDS, KINDS):
        print(f"{category}, {kind}:", *chosen[kind][category])
    print(f"\n{found}\n\nP@{K} over {', '.join(DISTINCTIVE)}")
    for baseline, kind in product((GLOBAL, GLOBAL_COLOR), (TWO_BLOBS, BACKGROUND, SHAPED)):
        print(f"{kind} / {baseline}: {ratio(found, kind, baseline)}")
    scatter = figure_12(crowds)
    if arguments.plots:
        papers = replace(found, sets=dict.fromkeys((GLOBAL, TWO_BLOBS, BACKGROUND), ""))
        papers.plot(arguments.plots / "blobworld-precision-recall.png")
        scatter.savefig(arguments.plots / "blobworld-crowding.png")


if __name__ == "__main__":
    main()
