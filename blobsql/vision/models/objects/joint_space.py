"""One space for regions and phrases, as both models see them. The server imports this."""

import io
import re
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.vision.models.frame import DIMENSIONS, unit

# The sentence in which each role's text tower reads a phrase.
PROMPTS = {"model": "a photo of a {}.", "detector": "{}"}
# What a region's vector takes from each source, if it is a speck and if it is vast. SigLIP's
# patches are too coarse for small things, where the detector and the setting say more.
DETECTOR, MODEL, SETTING = (1.8, 0.72), (0.7, 1.3), (0.5, 0.2)
HALFWAY = 0.01  # the area at which the weights are midway
# A region is drawn towards the words that fit it, so that two dogs are closer than they look.
PULL, SHARPNESS = 0.2, 30
# OWL-ViT knows only English. Its reading of a phrase gives way to a guess from SigLIP's as the
# cosine between the two falls from the second of these to the first.
AGREEMENT = (0.3, 0.55)


@dataclass(frozen=True, eq=False)
class JointFrame:
    """The arrays that a collection freezes. None depends on its photos.

    The `axes`, (width, DIMENSIONS), take each model's centred embeddings of pictures and of text
    into the joint space. There, `guess` predicts the detector's part of a phrase from the model's,
    and `meanings` are the vocabulary's phrases. The last five serve only the forward pass.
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
        self, boxes: Floats, trust: Floats, pooled: Floats, images: Floats, areas: Floats
    ) -> Floats:
        """Join the detector's and the model's unit embeddings of regions, and of their pictures."""
        small = 1 / (1 + np.sqrt(areas / HALFWAY))[:, None]
        detector, model, setting = (b + (a - b) * small for a, b in (DETECTOR, MODEL, SETTING))
        joined = unit(
            detector * trust[:, None] * (unit(boxes - self.box_mean) @ self.detector_axes)
            + model * (unit(pooled - self.region_mean) @ self.model_axes)
            + setting * self.image(images)
        ).astype(np.float32)
        odds = np.exp(SHARPNESS * joined @ self.meanings.T)
        return unit(joined + PULL * (odds / odds.sum(axis=1, keepdims=True)) @ self.meanings)

    def image(self, embedding: Floats) -> Floats:
        """Place the model's unit embedding of a whole picture."""
        return unit(embedding - self.image_mean) @ self.model_axes

    def mean_region(self) -> Floats:
        """Return the direction of what centring takes from every region."""
        parts = self.box_mean @ self.detector_axes, self.region_mean @ self.model_axes
        return unit(unit(np.array(parts)).sum(axis=0))

    def phrases(self, model: Floats, detector: "Floats | None") -> Floats:
        """Join the text towers' outputs. The detector's tower has no room for long phrases."""
        known = unit(unit(model) - self.model_text_mean) @ self.model_axes
        other = known @ self.guess
        if detector is not None:
            read = unit(unit(detector) - self.detector_text_mean) @ self.detector_axes
            trust = np.interp((unit(read) * unit(other)).sum(axis=1), AGREEMENT, (0, 1))
            other += trust[:, None] * (read - other)
        return unit(known + other)

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        arrays = {x.name: getattr(self, x.name).astype(np.float16) for x in fields(self)}
        np.savez(stream, **arrays)
        return stream.getvalue()

    @staticmethod
    @lru_cache(maxsize=2)
    def from_bytes(data: bytes) -> "JointFrame":
        with np.load(io.BytesIO(data)) as file:
            return JointFrame(**{name: file[name].astype(np.float32) for name in file})


def vocabulary(*lists: str) -> list[str]:
    """Return the words of "things", "others" or "surfaces", or else those of the `meanings`."""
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


def _moments(vectors: Floats) -> Floats:
    return vectors.T @ vectors / len(vectors)
