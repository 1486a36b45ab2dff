"""Project a vision transformer's tokens to the 256-dimensional embeddings that are stored.

A collection freezes its projection when it is created. Projections for the default models were
fitted ahead, and ship in `projections/`.
"""

import io
from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.model.recipe import Recipe

DIMENSIONS = 256
_SHIPPED = Path(__file__).parent / "projections"


def projection_file(*checksums: str) -> Path:
    """Return the path of the shipped projection for the models with these checksums."""
    return _SHIPPED / f"{'-'.join(checksums)}.npz"


def calibration_file(recipe: Recipe) -> Path:
    """Return the path of the shipped array that calibrates scores for a recipe's projection."""
    return _SHIPPED / Path(f"{recipe.model['frame']}.npy").name


def with_calibration(recipe: Recipe) -> Recipe:
    """Copy the shipped calibration array, if any, into a frozen recipe's settings that lack one."""
    if recipe.settings["calibration"] or not (path := calibration_file(recipe)).is_file():
        return recipe
    text = b64encode(np.load(path).astype("<f4").tobytes()).decode()
    return replace(recipe, settings={**recipe.settings, "calibration": text})


def calibration(recipe: Recipe) -> "Floats | None":
    """Return the recipe's calibration array, or None if its projection is not a shipped one."""
    text = recipe.settings["calibration"]
    return None if text is None else np.frombuffer(b64decode(text), "<f4")


def unit(vectors: Floats) -> Floats:
    """Scale vectors to length 1 along the last axis, leaving zero as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Floats = vectors / np.where(lengths > 0, lengths, 1)
    return scaled


@dataclass(frozen=True, eq=False)
class Axes:
    """A linear projection: subtract `mean`, (width,), and multiply by `basis`, (width, 256)."""

    mean: Floats
    basis: Floats

    def project(self, vectors: Floats) -> Floats:
        """Return (..., width) vectors as (..., DIMENSIONS) coordinates."""
        flat = vectors.reshape(-1, len(self.mean))
        return ((flat - self.mean) @ self.basis).reshape(*vectors.shape[:-1], DIMENSIONS)


@dataclass(frozen=True, eq=False)
class Projection:
    """Axes for patch tokens and for the class token, and a `bank` of typical region embeddings."""

    patches: Axes
    whole: Axes
    bank: Floats

    @classmethod
    def random(cls, patch_mean: Floats, whole_mean: Floats) -> "Projection":
        """Return a random projection about the given means, with an empty bank.

        A random projection roughly preserves every angle. Principal axes fitted to a few photos do
        worse, because they drop whatever those photos don't show.
        """
        width = len(patch_mean)
        noise = np.random.default_rng(0).standard_normal((max(width, DIMENSIONS), DIMENSIONS))
        basis = np.linalg.qr(noise).Q[:width]
        return cls(Axes(patch_mean, basis), Axes(whole_mean, basis), np.empty((0, DIMENSIONS)))

    def smooth(self, regions: Floats, near: float, pull: float, half_pull: float) -> Floats:
        """Move each region's embedding towards its neighbours in the bank, and normalise it.

        This is one step of mean shift. Two cows in different poses and fields have the same
        neighbours, so they end up closer. A region with no neighbours in the bank is unchanged.

        Neighbours have a cosine above `near`. Their total weight approaches `pull`, where the
        region's own is 1, and is half of that when their margins over `near` sum to `half_pull`.
        """
        regions = unit(regions)
        margins = np.maximum(regions @ self.bank.T - near, 0)
        weights = pull * margins / (margins.sum(axis=1, keepdims=True) + half_pull)
        return unit(regions + weights @ self.bank)

    def to_bytes(self) -> bytes:
        largest = abs(self.bank).max(axis=1, keepdims=True)
        stream = io.BytesIO()
        np.savez_compressed(
            stream,
            means=np.array([self.patches.mean, self.whole.mean], np.float32),
            bases=np.array([self.patches.basis, self.whole.basis], np.float16),
            bank=np.rint(self.bank * (127 / largest)).astype(np.int8),
        )
        return stream.getvalue()

    @staticmethod
    @lru_cache(maxsize=4)
    def from_bytes(data: bytes) -> "Projection":
        with np.load(io.BytesIO(data)) as file:
            arrays: dict[str, Array] = {name: file[name].astype(np.float32) for name in file}
        patches, whole = map(Axes, arrays["means"], arrays["bases"])
        return Projection(patches, whole, unit(arrays["bank"]))
