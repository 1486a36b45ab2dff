"""Fit the projection of a pair of models to some photos and to the vocabulary. No label is read."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects import siglip
from blobsql.vision.models.objects.boxes import coverage
from blobsql.vision.models.objects.encoder import Encoder, Map
from blobsql.vision.models.objects.joint_space import (
    PROMPTS,
    JointProjection,
    joint_axes,
    vocabulary,
)
from blobsql.vision.models.objects.owlvit import propose
from blobsql.vision.models.projection import unit
from blobsql.vision.words.conversion import converted
from blobsql.vision.words.text_encoder import TextEncoder

BOXES = 64  # from each photo
WATCHED = 6  # the photos on which the maps' inputs are measured
PROBE_RIDGE, GUESS_RIDGE = 1000, 0.5
THING_PROMPT = "a photo of a {}."  # which ranks boxes better than the bare word does


def fit(detector: Checkpoint, model: Checkpoint, photos: Sequence[Picture]) -> JointProjection:
    """Fit the projection, in about two seconds for each photo and two minutes for the words."""
    owlvit_encoder, siglip_encoder = (
        Encoder(detector, "owlvit", None),
        Encoder(model, "siglip", None),
    )
    words = vocabulary()
    things = _read(detector, THING_PROMPT, vocabulary("things"))
    texts = _read(detector, PROMPTS["detector"], words), _read(model, PROMPTS["model"], words)
    surfaces = texts[0][-len(vocabulary("surfaces")) :]

    few = photos[:: max(len(photos) // WATCHED, 1)]
    detector_inputs = _inputs(
        owlvit_encoder, partial(propose, owlvit_encoder, words=(things, surfaces)), few
    )
    model_inputs = _inputs(siglip_encoder, partial(siglip.encode, siglip_encoder), few)
    owlvit_encoder = Encoder(detector, "owlvit", detector_inputs)
    siglip_encoder = Encoder(model, "siglip", model_inputs)

    boxes, regions, images, moments = [], [], [], np.zeros(())
    for photo in photos:
        proposals, grids = propose(owlvit_encoder, photo, (things, surfaces))
        rows = proposals.non_maximum_suppression(BOXES)
        image, values, _ = siglip.encode(siglip_encoder, photo)
        images.append(image)
        if len(rows):
            boxes.append(proposals.embeddings[rows])
            shares = coverage(proposals.boxes[rows], len(values))
            regions.append(siglip.pooled(siglip_encoder, values, shares))
        # A probe learns which tokens will be chosen, and how early.
        wanted = np.zeros(len(proposals.logits), np.float32)
        wanted[rows] = np.linspace(1, 0.3, len(rows))
        tables = [np.c_[x.reshape(len(wanted), -1), wanted, np.ones_like(wanted)] for x in grids]
        moments = moments + np.array([table.T @ table for table in tables], float)

    samples = np.concatenate(boxes), np.concatenate(regions), *texts
    box_mean, region_mean, *text_means = means = [x.mean(axis=0) for x in samples]
    centred = [unit(x - mean) for x, mean in zip(samples, means, strict=True)]
    axes = joint_axes(*centred)
    read, known = centred[2] @ axes[0], centred[3] @ axes[1]
    return JointProjection(
        box_mean=box_mean,
        region_mean=region_mean,
        image_mean=np.mean(images, axis=0),
        detector_text_mean=text_means[0],
        model_text_mean=text_means[1],
        detector_axes=axes[0],
        model_axes=axes[1],
        guess=_ridge(known.T @ known, known.T @ read, GUESS_RIDGE),
        meanings=unit(read + known),
        things=things,
        surfaces=surfaces,
        probes=np.array([_probe(layer) for layer in moments]),
        detector_inputs=detector_inputs,
        model_inputs=model_inputs,
    )


def _read(checkpoint: Checkpoint, prompt: str, words: Sequence[str]) -> Floats:
    tower = TextEncoder(dict(converted(checkpoint.folder)))
    texts = [tower.tokens(prompt.format(word))[: tower.max_tokens] for word in words]
    return unit(np.array([tower.output(x) for x in texts]))


def _inputs(
    encoder: Encoder, run: Callable[[Picture], object], photos: Iterable[Picture]
) -> Floats:
    """Return the mean and deviation of the inputs to each layer's first three maps."""

    def watched(affine: Map, seen: list[Floats], inputs: Tensor) -> Tensor:
        values = inputs.float().cpu().numpy()
        seen.append(np.array([values.mean(axis=0), (values**2).mean(axis=0)]))
        return affine(inputs)

    seen: list[list[list[Floats]]] = [[[], [], []] for _ in encoder.layers]
    for maps, lists in zip(encoder.layers, seen, strict=True):
        maps[:3] = [partial(watched, *pair) for pair in zip(maps, lists, strict=False)]
    for photo in photos:
        run(photo)
    mean, square = np.moveaxis(np.mean(seen, axis=2), 2, 0)
    return np.stack([mean, np.sqrt((square - mean**2).clip(min=0))], axis=2)


def _probe(moments: Floats) -> Floats:
    """Return mean, deviation and weights, from the sums of products of (token, wanted, 1)."""
    count = moments[-1, -1]
    mean = moments[-1, :-1] / count
    scatter = moments[:-1, :-1] - count * np.outer(mean, mean)
    deviation = np.sqrt(scatter.diagonal()[:-1] / count).clip(min=1e-3)
    scaled = scatter[:-1, :-1] / np.outer(deviation, deviation)
    weights = _ridge(scaled, scatter[-1, :-1] / deviation, PROBE_RIDGE)
    return np.array([mean[:-1], deviation, unit(weights)])


def _ridge(scatter: Floats, products: Floats, penalty: float) -> Floats:
    return np.linalg.solve(scatter + penalty * np.eye(len(scatter)), products)
