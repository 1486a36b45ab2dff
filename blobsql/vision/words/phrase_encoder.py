"""All that a recipe needs to read phrases, as one buffer: its towers, and its frozen arrays."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from mmap import mmap

import numpy as np

from blobsql.model.arrays import Floats, Record, packed, unpacked
from blobsql.model.recipe import Recipe
from blobsql.vision import features
from blobsql.vision.words.normalization import plain, too_long
from blobsql.vision.words.text_encoder import Tower


def feature_of(recipe: Recipe) -> tuple[str, features.Words] | None:
    """Return the name of the feature that a recipe's phrases describe, and how; or None."""
    return next(((x, words) for x in recipe.weights if (words := features.find(x).words)), None)


def write(recipe: Recipe, words: features.Words) -> Iterator[memoryview]:
    """Yield the pieces of a pinned recipe's buffer, from its checkpoints on this machine."""
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.words.conversion import converted

    def records() -> Iterator[tuple[str, Record]]:
        for role in words.prompts:
            for name, record in converted(Checkpoint.pinned(recipe.model, role).folder):
                yield f"{role}:{name}", record
        yield "frozen", (np.frombuffer(recipe.frozen, np.uint8),)

    return packed({}, records())


def read(
    buffer: bytes | mmap,
    recipe: Recipe,
    words: features.Words,
    phrases: Iterable[str],
    pulse: Callable[[], None],
) -> Iterator[Floats]:
    """Yield the vector of each phrase.

    A phrase is never cut short. It must fit the tower with the most room, and any other that it
    doesn't fit is left out.
    """
    _, records = unpacked(buffer)
    recipe = replace(recipe, frozen=records["frozen"][0].tobytes())
    towers = {
        role: Tower({name.removeprefix(f"{role}:"): record for name, record in records.items()})
        for role in words.prompts
    }
    tokenised = []
    for phrase in phrases:  # all of them first, so that a refusal comes at once
        pulse()
        tokenised.append(_tokens(towers, words, phrase))
    for tokens in tokenised:
        outputs = {role: towers[role].output(x, pulse)[None] for role, x in tokens.items()}
        yield words.describe(recipe, outputs)[0]


def _tokens(towers: dict[str, Tower], words: features.Words, phrase: str) -> dict[str, list[int]]:
    """Return a phrase's tokens, in its prompt, for each tower that has room for them."""
    text = plain(phrase)
    tokens = {role: x.tokens(words.prompts[role].format(text)) for role, x in towers.items()}
    roomiest = max(towers, key=lambda role: towers[role].most_tokens)
    tower, prompt = towers[roomiest], words.prompts[roomiest]
    if (excess := len(tokens[roomiest]) - tower.most_tokens) > 0:
        limit = tower.most_tokens - len(tower.tokens(prompt.format("a"))) + 1
        raise too_long(phrase, f"{limit + excess} words or parts of words", limit)
    return {role: x for role, x in tokens.items() if len(x) <= towers[role].most_tokens}
