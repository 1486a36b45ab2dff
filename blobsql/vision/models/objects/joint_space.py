"""Project both models' embeddings of regions and phrases into one 256-dimensional space.

The database server imports this module, so it needs only numpy.
"""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.vision.models.projection import DIMENSIONS, unit


@dataclass(frozen=True, eq=False)
class JointProjection:
    """The arrays that an `objects` collection freezes. None depends on the collection's photos.

    The means centre each kind of embedding, and the `axes`, (width, DIMENSIONS), project each
    model's centred embeddings into the joint space. `guess` is a linear map there from SigLIP's
    embedding of a phrase to OWL-ViT's. `meanings` are the joint embeddings of the vocabulary.

    The last five fields serve the forward pass: OWL-ViT's text embeddings of `things` and
    `surfaces`, the linear `probes` that rank its tokens for merging, and the statistics of both
    models' layer inputs, for quantisation. The fields' names are part of the stored format.
    """

    box_mean: Floats
    region_mean: Floats
    image_mean: Floats
    detector_text_mean: Floats
    model_text_mean: Floats
    detector_axes: Floats
    model_axes: Floats
    guess: Floats
    meanings: Floats
    things: Floats
    surfaces: Floats
    probes: Floats
    detector_inputs: Floats
    model_inputs: Floats

    def regions(
        self,
        boxes: Floats,
        trust: Floats,
        pooled: Floats,
        images: Floats,
        areas: Floats,
        settings: Mapping[str, Any],
    ) -> Floats:
        """Return the joint embeddings of regions.

        `boxes` are OWL-ViT's unit embeddings of the regions, and `trust` the weight of each.
        `pooled` are SigLIP's, and `images` SigLIP's of the whole picture, one row for each region.
        """
        small = 1 / (1 + np.sqrt(areas / settings["halfway_area"]))[:, None]
        ranges = (settings[f"{part}_weight"] for part in ("detector", "model", "scene"))
        detector, model, scene = (huge + (tiny - huge) * small for tiny, huge in ranges)
        return unit(
            detector * trust[:, None] * (unit(boxes - self.box_mean) @ self.detector_axes)
            + model * (unit(pooled - self.region_mean) @ self.model_axes)
            + scene * self.image(images)
        ).astype(np.float32)

    def pull_things(
        self,
        joined: Floats,
        confidences: Floats,
        weights: Sequence[float],
        sharpness: float,
        halfway_confidence: float,
    ) -> Floats:
        """Move joint embeddings towards the words that fit them, further for confident boxes."""
        sureness = 1 / (1 + np.exp(halfway_confidence - confidences))
        words = _soft_nearest(joined, self.meanings, sharpness)
        return unit(joined + np.interp(sureness, (0, 1), weights)[:, None] * words)

    def pull_surfaces(
        self, joined: Floats, weight: float, sharpness: float, cosines: Sequence[float]
    ) -> Floats:
        """Move joint embeddings towards the words for surfaces, unless none of those fits."""
        words = _soft_nearest(joined, self.meanings[-len(self.surfaces) :], sharpness)
        fits = (joined * unit(words)).sum(axis=1, keepdims=True)
        return unit(joined + np.interp(fits, cosines, (0, weight)) * words)

    def image(self, embedding: Floats) -> Floats:
        """Project SigLIP's unit embedding of a whole picture into the joint space."""
        return unit(embedding - self.image_mean) @ self.model_axes

    def mean_region(self) -> Floats:
        """Return the direction, in the joint space, of the mean that centring subtracts."""
        parts = self.box_mean @ self.detector_axes, self.region_mean @ self.model_axes
        return unit(unit(np.array(parts)).sum(axis=0))

    def phrases(
        self, model: Floats, detector: "Floats | None", agreement: Sequence[float]
    ) -> Floats:
        """Return the joint embeddings of phrases, from the outputs of both text encoders.

        `detector` is None for phrases that are too long for OWL-ViT's text encoder. `agreement`
        is the range of cosines with its prediction over which that encoder comes to be trusted.
        """
        known = unit(unit(model) - self.model_text_mean) @ self.model_axes
        other = known @ self.guess
        if detector is not None:
            read = unit(unit(detector) - self.detector_text_mean) @ self.detector_axes
            trust = np.interp((unit(read) * unit(other)).sum(axis=1), agreement, (0, 1))
            other += trust[:, None] * (read - other)
        return unit(known + other)

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        arrays = {x.name: getattr(self, x.name).astype(np.float16) for x in fields(self)}
        np.savez(stream, **arrays)
        return stream.getvalue()

    @staticmethod
    @lru_cache(maxsize=2)
    def from_bytes(data: bytes) -> "JointProjection":
        with np.load(io.BytesIO(data)) as file:
            return JointProjection(**{name: file[name].astype(np.float32) for name in file})


def vocabulary(*lists: str) -> list[str]:
    """Return the words of the lists "things", "others" or "surfaces"; by default of all three."""
    names = lists or ("things", "others", "surfaces")
    text = "".join(Path(__file__).with_name(f"{x}.txt").read_text("utf-8") for x in names)
    return re.findall(r"\w[^,\n]*", re.sub("#.*", "", text))


def joint_axes(boxes: Floats, pooled: Floats, *texts: Floats) -> tuple[Floats, Floats]:
    """Return the detector's and the model's axes, from centred unit embeddings of each.

    They are the principal axes of some regions and some phrases, which count equally. The
    detector's embeddings crowd into a few directions, so they are partly whitened first.
    """
    detector_text, model_text = texts
    sizes, directions = np.linalg.eigh(_moments(boxes) + _moments(detector_text))
    whitening = directions * (sizes + sizes.mean()) ** -0.25 @ directions.T
    whitening /= np.linalg.norm(detector_text @ whitening, axis=1).mean()
    regions = np.hstack([boxes @ whitening, pooled])
    phrases = np.hstack([detector_text @ whitening, model_text])
    axes = np.linalg.eigh(_moments(regions) + _moments(phrases)).eigenvectors[:, ::-1]
    axes = np.pad(axes, [(0, 0), (0, DIMENSIONS)])[:, :DIMENSIONS]  # small models have fewer
    return whitening @ axes[: len(whitening)], axes[len(whitening) :]


def _soft_nearest(embeddings: Floats, words: Floats, sharpness: float) -> Floats:
    """Return, for each embedding, the mean of `words` weighted by a softmax of their cosines."""
    odds = np.exp(sharpness * embeddings @ words.T)
    means: Floats = (odds / odds.sum(axis=1, keepdims=True)) @ words
    return means


def _moments(vectors: Floats) -> Floats:
    return vectors.T @ vectors / len(vectors)
