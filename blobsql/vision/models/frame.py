"""The arrays that turn a model's tokens into embeddings, frozen with a collection."""

import io
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from blobsql.model.arrays import Array, Floats
from blobsql.model.recipe import Recipe

DIMENSIONS = 256
_SHIPPED = Path(__file__).parent / "frames"

# A region is drawn towards the bank's entries that lie within this cosine of it.
NEAR = 0.3
# The pull of a dense neighbourhood, against 1 for the region itself.
PULL = 2.5
# The sum of the entries' margins over NEAR at which the pull is half of that.
HALF_PULL = 2.0


def frame_file(*checksums: str) -> Path:
    """Return where the frame of some models is, if one was fitted ahead and comes with blobsql."""
    return _SHIPPED / f"{'-'.join(checksums)}.npz"


def calibration_file(recipe: Recipe) -> Path:
    """Return where a shipped frame has the array for its curves. Servers get only these."""
    return _SHIPPED / Path(f"{recipe.model.get('frame')}.npy").name


def calibration(recipe: Recipe) -> "Floats | None":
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
    """A `mean`, (width,), and a `basis`, (width, DIMENSIONS)."""

    mean: Floats
    basis: Floats

    def project(self, vectors: Floats) -> Floats:
        """Return (..., width) vectors as (..., DIMENSIONS) coordinates."""
        flat = vectors.reshape(-1, len(self.mean))
        return ((flat - self.mean) @ self.basis).reshape(*vectors.shape[:-1], DIMENSIONS)


@dataclass(frozen=True, eq=False)
class Frame:
    """Axes for patch tokens and for class tokens, and a `bank` of typical regions' directions."""

    patches: Axes
    whole: Axes
    bank: Floats

    @classmethod
    def around(cls, patch_mean: Floats, whole_mean: Floats) -> "Frame":
        """Return a frame that needs only the means: a fixed random basis and an empty bank.

        A random projection keeps every angle roughly. Axes fitted to a few photos do worse, as
        they drop whatever those photos don't show.
        """
        width = len(patch_mean)
        noise = np.random.default_rng(0).standard_normal((max(width, DIMENSIONS), DIMENSIONS))
        basis = np.linalg.qr(noise).Q[:width]
        return cls(Axes(patch_mean, basis), Axes(whole_mean, basis), np.empty((0, DIMENSIONS)))

    def settle(self, regions: Floats) -> Floats:
        """Draw each region towards the typical regions near it, and return its direction.

        Two cows in different poses and fields have the same neighbours, so they end up closer. A
        region like nothing in the bank stays where it is.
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
    def from_bytes(data: bytes) -> "Frame":
        with np.load(io.BytesIO(data)) as file:
            arrays: dict[str, Array] = {name: file[name].astype(np.float32) for name in file}
        patches, whole = map(Axes, arrays["means"], arrays["bases"])
        return Frame(patches, whole, unit(arrays["bank"]))
