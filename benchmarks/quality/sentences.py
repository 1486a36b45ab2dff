"""Measure `search` through the database, against whole-image SigLIP 2 given the same words.

    python -m benchmarks.quality.sentences DATA [--only PART...] [--photos N] [--memory FILE]

COCO's photos with even ids were tuned on, so only the odd ones are used. Their collection, `coco`,
and Corel's, `corel5k`, are kept for the next run.

- captions: search with each photo's first caption, and note that photo's rank.
- near_misses: how often a true caption scores higher on its photo than a slightly changed one.
- The rest are mean average precision. Pairs of classes take the wordings in turn. The peer is also
  given a standardised score for each word, joined in whichever way ranks best over all the queries.
"""

import argparse
import json
import shelve
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from scipy.special import expit
from scipy.stats import zscore

import blobsql
from benchmarks.quality import labelled, styles
from benchmarks.quality.labelled import average_precision
from benchmarks.quality.objects import Peer

BOTH = ["{a} and {b}", "{x}, {y}", "{a} with {b}", "{xs} and {ys}", "{a} together with {b}"]
WITHOUT = ["{a} without {b}", "{x}, no {y}", "{xs} but not {ys}", "{xs} excluding {ys}"]
PLURALS = {"mouse": "mice", "knife": "knives", "sheep": "sheep", "skis": "skis"}
PLURALS |= {"scissors": "scissors", "broccoli": "broccoli"}
THRESHOLDS = 0, 0.5, 1, 1.5, 2  # of a word's score, in standard deviations over the photos
FEWEST = 3  # photos that have exactly two of a class
NEAR_MISSES = 60  # of each kind, at most
STYLED = 10  # pictures of each style
COREL_OFTEN = 20


class Rivals:
    """Scores some photos for a text, by blobsql and by the peer."""

    def __init__(self, collection, paths, peer):
        self.collection, self.peer = collection, peer
        self.ids = collection.ingest(paths, recipe="objects").ids
        self.images = peer.embed(peer.images, paths)

    def ours(self, text):
        found = {row.image_id: row.score for row in self.collection.search(text, k=None)}
        return np.array([found.get(number, 0) for number in self.ids])

    def theirs(self, text):
        return self.images @ self.peer.embed(self.peer.sentences, [text.lower()])[0]

    def precisions(self, text, truth):
        return [average_precision(scorer(text), truth) for scorer in (self.ours, self.theirs)]


def report(name, pairs):
    ours, theirs = np.mean(pairs, axis=0)
    print(
        f"{name:34}{ours:.3f}, peer {theirs:.3f}: {ours / theirs:.2f}× over {len(pairs)}",
        flush=True,
    )


def indefinite(name):
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def plural(name):
    return PLURALS.get(name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s"))


def worded(wording, x, y):
    return wording.format(x=x, y=y, a=indefinite(x), b=indefinite(y), xs=plural(x), ys=plural(y))


def captions(rivals, data, sentences):
    ranks = []
    for place, photo in enumerate(data.photos):
        for text in sentences["captions"].get(photo.path.name, [])[:1]:
            ranks.append([(x >= x[place]).sum() for x in (rivals.ours(text), rivals.theirs(text))])
    report("captions, first", np.array(ranks) == 1)
    report("captions, in the first five", np.array(ranks) <= 5)


def near_misses(rivals, data, sentences):
    places = {photo.path.name: place for place, photo in enumerate(data.photos)}
    kinds = defaultdict(list)
    for miss in sentences["near_misses"]:
        place = places.get(miss["file_name"])
        if place is not None and len(kinds[miss["kind"]]) < NEAR_MISSES:
            scorers = rivals.ours, rivals.theirs
            wins = [score(miss["true"])[place] > score(miss["false"])[place] for score in scorers]
            kinds[miss["kind"]].append(wins)
    for kind, wins in kinds.items():
        report(f"  {kind}", wins)
    report("near misses, by kind", [np.mean(wins, axis=0) for wins in kinds.values()])


def one(rivals, data, sentences):
    asked = [(indefinite(x), data.holds(x)) for x in data.classes if data.holds(x).any()]
    report("a cup", [rivals.precisions(*question) for question in asked])


def pairs(rivals, data, name, wordings, asked, wanted):
    """Report on pairs of classes. `wanted` says whether the second should be in the photo."""
    by_wording, by_word = defaultdict(list), []
    for wording, (x, y) in zip(cycle(wordings), asked, strict=False):
        truth = data.holds(x) & (data.holds(y) == wanted)
        if not truth.any():
            continue
        by_wording[wording].append(rivals.precisions(worded(wording, x, y), truth))
        first, second = (zscore(rivals.theirs(indefinite(word))) for word in (x, y))
        scores = [
            (expit(first - t), expit(second - t if wanted else t - second)) for t in THRESHOLDS
        ]
        joined = [join(*both) for both in scores for join in (np.minimum, np.multiply)]
        by_word.append([average_precision(each, truth) for each in joined])
    for wording, precisions in by_wording.items():
        report("  " + worded(wording, "cup", "fork"), precisions)
    report(name, [each for precisions in by_wording.values() for each in precisions])
    if by_word:
        print(f"  the peer with a score for each word: {np.mean(by_word, axis=0).max():.3f}")


def both(rivals, data, sentences):
    pairs(rivals, data, "two things", BOTH, data.pairs, True)


def without(rivals, data, sentences):
    asked = data.pairs + [pair[::-1] for pair in data.pairs]
    pairs(rivals, data, "one without another", WITHOUT, asked, False)


def two(rivals, data, sentences):
    counts = [Counter(x[0] for x in photo.objects) for photo in data.photos]
    asked = [(f"two {plural(x)}", np.array([n[x] == 2 for n in counts])) for x in data.classes]
    report("two giraffes", [rivals.precisions(*x) for x in asked if x[1].sum() >= FEWEST])


def styled(rivals, data, sentences):
    """Add pictures of each style to the photos, search for them, and remove them again."""
    random, photos = np.random.default_rng(0), [photo.path for photo in data.photos]
    made = [style for style in styles.WORDINGS for _ in range(STYLED)]
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.png") for number in range(len(made))]
        for style, path, photo in zip(made, paths, cycle(random.permutation(photos)), strict=False):
            style(Image.open(photo).convert("RGB"), random).save(path)
        among = Rivals(rivals.collection, photos + paths, rivals.peer)
    try:
        kinds = [styles.grey if styles.is_grey(path) else None for path in photos] + made
        for style, wordings in styles.WORDINGS.items():
            truth = np.array([kind is style for kind in kinds])
            report(style.__name__, [among.precisions(text, truth) for text in wordings])
    finally:
        rivals.collection.remove(among.ids[len(photos) :])


def corel(rivals, data):
    asked = [(word, data.holds(word)) for word in data.classes if data.holds(word).any()]
    found = [rivals.precisions(*question) for question in asked]
    report("Corel's other words", found)
    prompted = [average_precision(rivals.theirs(f"a photo of {x}."), truth) for x, truth in asked]
    report("  the peer given a prompt", np.column_stack([np.array(found)[:, 0], prompted]))


PARTS = {x.__name__: x for x in (captions, near_misses, one, both, without, two, styled)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/ and corel5k/")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "corel"], default=[*PARTS, "corel"])
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--even", action="store_true", help="use the photos that are for tuning")
    parser.add_argument("--memory", help="a file that keeps the peer's embeddings between runs")
    parser.add_argument("--bfloat16", action="store_true", help="for a quicker peer, on some CPUs")
    given = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    with ExitStack() as stack:
        peer = Peer(stack.enter_context(shelve.open(given.memory)) if given.memory else {})
        stack.enter_context(torch.autocast("cpu", torch.bfloat16, enabled=given.bfloat16))
        db = stack.enter_context(blobsql.connect())

        def rivals_on(name, data):
            data.photos = data.photos[: given.photos]
            return Rivals(db.collection(name), [photo.path for photo in data.photos], peer)

        if parts := [PARTS[name] for name in given.only if name in PARTS]:
            data = labelled.coco(given.folder, odd=not given.even)
            rivals = rivals_on("coco_even" if given.even else "coco", data)
            sentences = json.loads((given.folder / "coco/sentences.json").read_bytes())
            for part in parts:
                part(rivals, data, sentences)
        if "corel" in given.only:
            data = labelled.corel(given.folder, step=1, often=COREL_OFTEN)
            corel(rivals_on("corel5k", data), data)


if __name__ == "__main__":
    main()
