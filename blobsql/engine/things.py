"""Find the different things that match a query: one blob for each, as `count` would count them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from blobsql.engine import scoring
from blobsql.engine.batch import Batch, batches
from blobsql.engine.pack import Pack
from blobsql.engine.relations_and_counts import RankedBlobs
from blobsql.engine.tuning import CancelCheck, Context
from blobsql.language.plan import (
    CountTerm,
    Expression,
    Match,
    Plan,
    Term,
    blob_roles,
    combine_scores,
)
from blobsql.language.relations import may_be_duplicates
from blobsql.language.term_names import plain_name
from blobsql.model.arrays import Floats, Ints, Mask, concat_ranges
from blobsql.model.result_pages import as_decimals


class Thing(NamedTuple):
    """A blob that matched a `term`. `label` names, in plain words, its own part of that term."""

    image_id: int
    blob_id: int
    term: str
    label: str
    score: float
    box: list[float]  # left, top, right, bottom


class SoughtTerm(NamedTuple):
    """A term whose blobs raise an image's score, and how many blobs of `expression` it needs."""

    term: Term
    expression: Expression
    needed: int


def sought_terms(plan: Plan) -> list[SoughtTerm]:
    """Return the terms that ask for things: not those under a NOT, nor those about whole images."""
    found: dict[Term, SoughtTerm] = {}

    def note(term: Term, n: int, positive: bool) -> Floats:
        expression = term.operand if isinstance(term, CountTerm) else term
        is_whole = isinstance(term, Match) and term.scope == "image"
        if positive and n and isinstance(expression, Expression) and not is_whole:
            found[term] = SoughtTerm(term, expression, n)
        return np.zeros(1)

    def visit(term: Term, positive: bool) -> Floats:
        counts = term.formula if isinstance(term, CountTerm) else 1
        return combine_scores(counts, partial(note, term), positive)

    combine_scores(plan, visit)
    return list(found.values())


def find(
    plan: Plan,
    pack: Pack,
    images: Ints,
    min_score: float | None,
    suppress_duplicates: bool,
    check_cancel: CancelCheck,
) -> Iterator[Thing]:
    """Yield the things that match a plan's terms in some images of a pack.

    A blob matches if it scores at least `min_score` or, if that is None, as much as the term does
    in its image. Its partners in any relations match too. If `suppress_duplicates` is true,
    non-maximum suppression leaves one blob for each thing. A thing that matches several terms is
    yielded once, with the best of them.
    """
    context, sought = Context(check_cancel), sought_terms(plan)
    if not sought:
        return
    names = [
        (x.term.text, plain_name(role.text)) for x in sought for role in blob_roles(x.expression)
    ]
    for batch in batches(pack, images, plan):
        scorer = scoring.Scorer(batch, context)
        parts, matching = list[_Found](), list[Mask]()  # a part for each of `names`
        for number, (_, expression, needed) in enumerate(sought):
            scores = scoring.round_scores(scorer.blob_scores(expression))
            ranked = RankedBlobs(batch, scores, suppress_duplicates, context)
            if min_score is None:
                matching.append(
                    scores >= ranked.nth_score(ranked.best(needed), needed)[batch.owners]
                )
            else:
                matching.append(scores >= min_score)
            (positions,) = ranked.unsuppressed(matching[-1]).nonzero()
            for used in (positions, *scorer.partners(expression, positions)):
                numbers = (np.full(len(used), x) for x in (number, len(parts)))
                parts.append(_Found(used, scores[positions], *numbers).take(used >= 0))
        found = _best_of_each_blob(_Found(*map(np.concatenate, zip(*parts, strict=True))))
        if suppress_duplicates and len(sought) > 1:
            found = found.take(~_found_twice(batch, found, np.array(matching)))

        rows = batch.rows()[0][found.positions]
        image_ids = pack.ids[batch.images[batch.owners[found.positions]]]
        columns = image_ids, pack.blobs.ids[rows], found.names, found.scores
        lists = *(x.tolist() for x in columns), as_decimals(pack.blobs.box[rows])
        for image_id, blob_id, name, score, box in zip(*lists, strict=True):
            text, label = names[name]
            yield Thing(image_id, blob_id, text, label, score, box)


class _Found(NamedTuple):
    """Blobs of a batch that matched, each with the number of its term and of its name."""

    positions: Ints
    scores: Floats
    terms: Ints
    names: Ints

    def take(self, chosen: "Ints | Mask") -> "_Found":
        return _Found._make(column[chosen] for column in self)


def _best_of_each_blob(found: _Found) -> _Found:
    """Keep each blob's highest score, and sort the blobs by position."""
    found = found.take(np.argsort(-found.scores, kind="stable"))
    return found.take(np.unique(found.positions, return_index=True)[1])


def _found_twice(batch: Batch, found: _Found, matching: Mask) -> Mask:
    """Return which blobs show a thing that another term found better, with another blob.

    That is so if two blobs may be duplicates, and each matches the other's term too: one animal may
    be both "dog" and "cat", but a tie is not the person who wears it. `matching` is (terms, blobs).
    """
    positions, scores, terms, _ = found
    owners = batch.owners[positions]
    starts = owners.searchsorted(owners)
    counts = owners.searchsorted(owners, "right") - starts
    j, k = np.arange(len(owners)).repeat(counts), concat_ranges(starts, counts)[0]
    mutual = matching[terms[j], positions[k]] & matching[terms[k], positions[j]]
    (pairs,) = (mutual & (terms[j] != terms[k]) & (scores[j] < scores[k])).nonzero()
    j, k = j[pairs], k[pairs]
    twice = np.zeros(len(owners), bool)
    twice[j[may_be_duplicates(batch.pairs(positions[j], positions[k]))]] = True
    return twice
