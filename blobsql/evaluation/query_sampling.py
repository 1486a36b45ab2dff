"""Sampling of the query images for an evaluation, with the relevant images for each label."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from blobsql.client.collection import Collection
from blobsql.errors import UsageError, suggestion
from blobsql.evaluation import ground_truth
from blobsql.evaluation.ground_truth import Labels
from blobsql.store.session import Row
from blobsql.text import printable, quoted


class Sample(NamedTuple):
    """The images of an evaluation.

    `sources` has the first source of each image to search. For each label, `members` are all its
    images and `queries` those to query with. `distractors` is a sample of the images that have none
    of those labels. `unknown` are the names or ids that were given a label, but match no image.
    """

    sources: Mapping[int, Row]
    members: Mapping[str, set[int]]
    queries: Mapping[str, list[int]]
    distractors: list[int]
    unknown: list[int | str]


def draw_sample(
    collection: Collection,
    labels: Labels | None,
    only: Iterable[str] | None,
    queries: int | Iterable[int],
    seed: int,
    labelled_only: bool,
) -> Sample:
    """Choose each label's query images at random. The arguments are those of `evaluate`."""
    rows = ground_truth.searchable_sources(collection)
    sources = {x["image_id"]: x for x in reversed(rows)}
    given = ground_truth.folder_labels(rows) if labels is None else labels
    members, unknown = ground_truth.images_by_label(collection, given, sources)
    if unknown and not members:
        raise UsageError(
            f"no labelled image, such as {quoted(unknown[0])}, is in {quoted(collection.name)}",
            hint="Name images by their keys, or by the ends of their paths.",
        )
    if labelled_only:
        sources = {x: sources[x] for images in members.values() for x in images}
    if isinstance(queries, int) and queries < 1:
        raise UsageError(f"queries can't be {queries}", hint="Use 1 or more.")
    most, allowed = (queries, set(sources)) if isinstance(queries, int) else (None, set(queries))

    # Ordering by content draws the same pictures from any collection, wherever their files lie.
    def random_key(image: int) -> bytes:
        return blake2b(f"{seed}\0{sources[image]['hash']}".encode()).digest()

    drawn = {
        label: sorted(members[label] & allowed, key=random_key)[:most]
        for label in _usable_labels(members, only, len(sources))
        if members[label] & allowed
    }
    if not drawn:
        raise UsageError("none of the query images has a label to evaluate")
    rest = (allowed & set(sources)).difference(*(members[label] for label in drawn))
    return Sample(sources, members, drawn, sorted(rest, key=random_key)[:most], unknown)


def _usable_labels(
    members: Mapping[str, set[int]], only: Iterable[str] | None, total: int
) -> list[str]:
    """Return the labels to evaluate: those on at least two images, but not on all `total`."""
    usable = [label for label, images in members.items() if 1 < len(images) < total]
    typed = [only] if isinstance(only, str) else only or ()
    wanted = list(dict.fromkeys(ground_truth.known_spelling(label, members) for label in typed))
    for label in wanted:
        if label not in members:
            advice = printable(suggestion(label, usable))
            raise UsageError(f"no image has the label {quoted(label)}{advice}")
        if label not in usable:
            raise UsageError(f"the label {quoted(label)} is on only one image, or on all")
    if not usable:
        raise UsageError(
            "no label is on two images or more, without being on all",
            f"{len(members):,} labels were found among {total:,} images.",
            "Keep each kind of image in a folder of its own, or give a table of labels.",
        )
    return wanted or usable
