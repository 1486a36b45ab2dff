"""Run the `semantic` recipe's model on pictures, and cache the tokens with each picture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from PIL import Image

from blobsql.errors import SetupError
from blobsql.model.arrays import Bytes, Floats
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.projection import Projection

PATCHES = 256
BATCH = 8


@dataclass(frozen=True, eq=False)
class Tokens:
    """The class token `whole`, and `patches`, a grid (rows, columns, width) over the picture."""

    whole: Floats
    patches: Floats


def tokens(picture: Picture, recipe: Recipe) -> Tokens:
    """Return a picture's tokens from the model of a prepared recipe."""
    precompute([picture], recipe)
    found: Tokens = picture.layers[_layer(recipe)]
    return found


def coordinates(picture: Picture, recipe: Recipe) -> Floats:
    """Return the patch tokens after the recipe's projection, (rows, columns, DIMENSIONS)."""
    patches = tokens(picture, recipe).patches
    return Projection.from_bytes(recipe.frozen).patches.project(patches)


def precompute(pictures: Sequence[Picture], recipe: Recipe) -> None:
    """Run the model, in batches, on the pictures whose tokens are not cached yet."""
    layer = _layer(recipe)
    if unseen := [picture for picture in pictures if layer not in picture.layers]:
        inferred = infer(unseen, Checkpoint.pinned(recipe.model))
        for picture, found in zip(unseen, inferred, strict=True):
            picture.layers[layer] = found


def _layer(recipe: Recipe) -> tuple[type, str | None]:
    return Tokens, recipe.model.get("checksum")


def infer(pictures: Sequence[Picture], checkpoint: Checkpoint) -> list[Tokens]:
    """Return each picture's tokens. Pictures are batched by shape, so that none is padded."""
    require_torch()
    from blobsql.vision.models.vit import load

    network = load(checkpoint)
    alike = defaultdict(list)
    for picture in pictures:
        alike[grid(picture)].append(picture)
    found = {}
    for (rows, columns), group in alike.items():
        size = columns * network.patch, rows * network.patch
        for start in range(0, len(group), BATCH):
            batch = group[start : start + BATCH]
            output = network(np.stack([_resized(picture, size) for picture in batch]))
            for picture, whole, patches in zip(batch, *output, strict=True):
                found[picture] = Tokens(whole, patches.reshape(rows, columns, -1))
    return [found[picture] for picture in pictures]


def require_torch() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise SetupError(
            f"the recipe semantic needs {' and '.join(missing)}",
            hint='In the blobsql folder, run: pip install ".[semantic]". On Linux that brings '
            "gigabytes of GPU libraries; docs/semantic.md says how to go without them.",
        )


def means(seen: Sequence[Tokens]) -> tuple[Floats, Floats]:
    """Return the mean patch token and the mean class token of some pictures."""
    patches = np.mean([one.patches.mean(axis=(0, 1)) for one in seen], axis=0)
    return patches, np.mean([one.whole for one in seen], axis=0)


def grid(picture: Picture) -> tuple[int, int]:
    """Return the rows and columns of about PATCHES patches in the picture's proportions."""
    height, width = picture.rgb.shape[:2]
    few = max(round((PATCHES * min(height, width) / max(height, width)) ** 0.5), 1)
    many = round(PATCHES / few)
    return (few, many) if height < width else (many, few)


def _resized(picture: Picture, size: tuple[int, int]) -> Bytes:
    return np.asarray(Image.fromarray(picture.rgb).resize(size, Image.Resampling.BICUBIC))
