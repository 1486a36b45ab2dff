"""Project a vision transformer's tokens to the 256-dimensional embeddings that are stored.

A collection freezes its projection when it is created. Projections for the default models were
fitted ahead, and ship in `projections/`.
"""

import io
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.model.recipe import Recipe

DIMENSIONS = 256
_SHIPPED = Path(__file__).parent / "projections"

# A region's neighbours are the bank's entries whose cosine with it is above this.
NEAR = 0.3
# The largest total weight of the neighbours, where the region itself has weight 1.
PULL = 2.5
# The neighbours get half of that weight when their cosines' margins over NEAR sum to this.
HALF_PULL = 2.0


def projection_file(*checksums: str) -> Path:
    """Return the path of the shipped projection for the models with these checksums."""
    return _SHIPPED / f"{'-'.join(checksums)}.npz"


def calibration_file(recipe: Recipe) -> Path:
    """Return the path of the small array that calibrates scores for a shipped projection.

    It is a separate file because database servers are sent this array but not the projection.
    """
    return _SHIPPED / Path(f"{recipe.model.get('frame')}.npy").name


def calibration(recipe: Recipe) -> "Floats | None":
    """Return the recipe's calibration array, or None if its projection is not a shipped one."""
    return _load(calibration_file(recipe))


@cache
def _load(path: Path) -> "Floats | None":
    return np.load(path) if path.is_file() else None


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

    def smooth(self, regions: Floats) -> Floats:
        """Move each region's embedding towards its neighbours in the bank, and normalise it.

        This is one step of mean shift. Two cows in different poses and fields have the same
        neighbours, so they end up closer. A region with no neighbours in the bank is unchanged.
        """
        regions = unit(regions)
        margins = np.maximum(regions @ self.bank.T - NEAR, 0)
        weights = PULL * margins / (margins.sum(axis=1, keepdims=True) + HALF_PULL)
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
