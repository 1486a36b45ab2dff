"""Fit the projection of a pair of models to some photos and to the vocabulary. No label is read."""

from collections.abc import Sequence

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture
from blobsql.vision import recipes
from blobsql.vision.models import progress
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.boxes import coverage
from blobsql.vision.models.objects.joint_space import (
    JointProjection,
    joint_axes,
    vocabulary,
)
from blobsql.vision.models.objects.owlvit import Detector
from blobsql.vision.models.objects.siglip import ImageEncoder
from blobsql.vision.models.projection import unit
from blobsql.vision.words.conversion import converted
from blobsql.vision.words.text_encoder import TextEncoder

BOXES = 64  # from each photo
PROBE_RIDGE, GUESS_RIDGE = 1000, 0.5
THING_PROMPT = "a photo of a {}."  # which ranks boxes better than the bare word does


def fit(detector: Checkpoint, model: Checkpoint, photos: Sequence[Picture]) -> JointProjection:
    """Fit the projection, in about two seconds for each photo and two minutes for the words."""
    owlvit, siglip = Detector(detector, None, None), ImageEncoder(model, None, for_fitting=True)
    words, prompts = vocabulary(), recipes.find("objects").settings["prompts"]
    things = _embed(detector, THING_PROMPT, vocabulary("things"))
    texts = _embed(detector, prompts["detector"], words), _embed(model, prompts["model"], words)
    surfaces = texts[0][-len(vocabulary("surfaces")) :]

    boxes, regions, images, probe_sums = [], [], [], np.zeros(())
    detector_moments, model_moments = [], []
    for photo in progress.track(photos, "Fitting the models to photos", len(photos)):
        tokens, features = owlvit.encode(photo), siglip.encode(photo)
        assert tokens.layer_inputs is not None and features.layer_inputs is not None
        detector_moments.append(_moments(tokens.layer_inputs))
        model_moments.append(_moments(features.layer_inputs))
        proposals = owlvit.propose(tokens, (things, surfaces))
        rows = proposals.non_maximum_suppression(BOXES)
        images.append(features.image)
        if len(rows):
            boxes.append(proposals.embeddings[rows])
            shares = coverage(proposals.boxes[rows], len(features.values))
            regions.append(siglip.embed_regions(features.values, shares))
        # Each layer's probe predicts which patches' boxes are kept, and how high they rank.
        wanted = np.zeros(len(proposals.logits), np.float32)
        wanted[rows] = np.linspace(1, 0.3, len(rows))
        tables = [np.c_[x, wanted, np.ones_like(wanted)] for x in tokens.layer_inputs[:, 0, 1:]]
        probe_sums = probe_sums + np.array([table.T @ table for table in tables], float)

    samples = np.concatenate(boxes), np.concatenate(regions), *texts
    box_mean, region_mean, *text_means = means = [x.mean(axis=0) for x in samples]
    centred = [unit(x - mean) for x, mean in zip(samples, means, strict=True)]
    axes = joint_axes(*centred)
    by_detector, by_model = centred[2] @ axes[0], centred[3] @ axes[1]
    return JointProjection(
        box_mean=box_mean,
        region_mean=region_mean,
        image_mean=np.mean(images, axis=0),
        detector_text_mean=text_means[0],
        model_text_mean=text_means[1],
        detector_axes=axes[0],
        model_axes=axes[1],
        guess=_ridge(by_model.T @ by_model, by_model.T @ by_detector, GUESS_RIDGE),
        meanings=unit(by_detector + by_model),
        things=things,
        surfaces=surfaces,
        probes=np.array([_probe(layer) for layer in probe_sums]),
        detector_inputs=_statistics(detector_moments),
        model_inputs=_statistics(model_moments),
    )


def _embed(checkpoint: Checkpoint, prompt: str, words: Sequence[str]) -> Floats:
    """Return a model's unit text embedding of each word in a prompt."""
    encoder = TextEncoder(dict(converted(checkpoint.folder)))
    texts = [encoder.tokens(prompt.format(word))[: encoder.max_tokens] for word in words]
    tracked = progress.track(texts, f"Embedding words with {checkpoint.name}", len(texts))
    return unit(np.array([encoder.output(x) for x in tracked]))


def _moments(layer_inputs: Floats) -> Floats:
    """Return the mean and the mean square over the tokens, (2, layers, 3, width)."""
    return np.array([layer_inputs.mean(axis=2), np.square(layer_inputs).mean(axis=2)])


def _statistics(moments: Sequence[Floats]) -> Floats:
    """Return the mean and deviation over all photos, (layers, 3, 2, width)."""
    mean, square = np.mean(moments, axis=0)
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
