"""Embed phrases for a recipe, from one buffer that holds its text encoders and frozen arrays."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from mmap import mmap

import numpy as np

from blobsql.model.arrays import Floats, Record, deserialize_records, serialize_records
from blobsql.model.recipe import Recipe, Scope
from blobsql.vision import features
from blobsql.vision.words.normalization import normalize, too_long
from blobsql.vision.words.text_encoder import TextEncoder


def feature_of(recipe: Recipe, scope: Scope = "blob") -> tuple[str, features.Words] | None:
    """Return the name and the `Words` of the recipe's feature that embeds phrases, or None.

    For whole images that is `scene`, if the recipe has it.
    """
    names = sorted(recipe.weights_of(scope), key=lambda name: name != "scene")
    return next(((x, words) for x in names if (words := features.find(x, scope).words)), None)


def write(recipe: Recipe, words: features.Words) -> Iterator[memoryview]:
    """Yield the buffer that `read` takes, in pieces, from a pinned recipe's checkpoints."""
    from blobsql.vision.models.checkpoint import Checkpoint
    from blobsql.vision.words.conversion import converted

    def records() -> Iterator[tuple[str, Record]]:
        for role in words.prompts(recipe):
            for name, record in converted(Checkpoint.pinned(recipe.model, role).folder):
                yield f"{role}:{name}", record
        yield "frozen", (np.frombuffer(recipe.frozen, np.uint8),)

    return serialize_records({}, records())


def read(
    buffer: bytes | mmap,
    recipe: Recipe,
    words: features.Words,
    phrases: Iterable[str],
    check_cancel: Callable[[], None],
) -> Iterator[Floats]:
    """Yield the embedding of each phrase.

    A scene is truncated to its encoder's context. Any other phrase must fit the encoder with the
    longest context, and an encoder that it doesn't fit is skipped.
    """
    _, records = deserialize_records(buffer)
    recipe = replace(recipe, frozen=records["frozen"][0].tobytes())
    encoders = {
        role: TextEncoder(
            {name.removeprefix(f"{role}:"): record for name, record in records.items()}
        )
        for role in words.prompts(recipe)
    }
    tokenised = []
    for phrase in phrases:  # all of them first, so that a refusal comes at once
        check_cancel()
        tokenised.append(_tokens(encoders, recipe, words, phrase))
    for tokens in tokenised:
        outputs = {role: encoders[role].output(x, check_cancel)[None] for role, x in tokens.items()}
        yield words.describe(recipe, outputs)[0]


def _tokens(
    encoders: dict[str, TextEncoder], recipe: Recipe, words: features.Words, phrase: str
) -> dict[str, list[int]]:
    """Return the tokens of a phrase in its prompt, for each encoder whose context holds them."""
    text, prompts = normalize(phrase), words.prompts(recipe)
    tokens = {role: x.tokens(prompts[role].replace("{}", text)) for role, x in encoders.items()}
    if words.for_scenes:
        return {role: x[: encoders[role].max_tokens] for role, x in tokens.items()}
    longest = max(encoders, key=lambda role: encoders[role].max_tokens)
    encoder, prompt = encoders[longest], prompts[longest]
    if (excess := len(tokens[longest]) - encoder.max_tokens) > 0:
        limit = encoder.max_tokens - len(encoder.tokens(prompt.replace("{}", "a"))) + 1
        raise too_long(phrase, f"{limit + excess} words or parts of words", limit)
    return {role: x for role, x in tokens.items() if len(x) <= encoders[role].max_tokens}
