"""Seeded pictures of a few coloured, partly striped shapes."""

import io

import numpy as np
from PIL import Image, ImageDraw

from blobsql import Region, Source

# A small palette, so that pictures resemble each other.
PALETTE = [
    (230, 130, 30), (40, 140, 50), (70, 120, 220), (235, 235, 235), (25, 25, 25),
    (200, 40, 40), (120, 80, 40), (235, 220, 60),
]  # fmt: skip


def label_map(seed, size=None):
    """Return up to six overlapping shapes, numbered from 2, on a ground of 1."""
    random = np.random.default_rng(seed)
    width, height = size or [(72, 48), (48, 72), (60, 60)][seed % 3]
    labels = Image.new("L", (width, height), 1)
    draw = ImageDraw.Draw(labels)
    for number in range(2, 2 + random.integers(1, 7)):
        x, y, across, down = *random.uniform(0, 0.8, 2), *random.uniform(0.15, 0.55, 2)
        box = (x * width, y * height, (x + across) * width, (y + down) * height)
        (draw.ellipse if number % 2 else draw.rectangle)(box, number)
    return np.asarray(labels)


def paint(seed, size=None):
    """Return an RGB array whose regions are those of `label_map`."""
    labels, random = label_map(seed, size), np.random.default_rng([seed, 1])
    colors = np.array(PALETTE)[random.permutation(len(PALETTE))] + random.normal(0, 14, (8, 3))
    stripes = random.choice([0, 0, 50], 8)[labels] * (np.arange(labels.shape[1]) // 2 % 2 - 0.5)
    noise = random.normal(0, 5, (*labels.shape, 3))
    return (colors[labels] + stripes[..., None] + noise).clip(0, 255).astype(np.uint8)


def png(seed, size=None):
    file = io.BytesIO()
    Image.fromarray(paint(seed, size)).save(file, "PNG")
    return file.getvalue()


def edited(seed):
    """Return the PNG of a seed's picture, made darker."""
    file = io.BytesIO()
    Image.fromarray(paint(seed) // 4 * 3).save(file, "PNG")
    return file.getvalue()


def write(folder, seeds):
    """Save a picture for each seed as SEED.png, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / f"{seed}.png").write_bytes(png(seed))
    return folder


def ingest(target, seeds, meta=None, **options):
    """Ingest a picture for each seed along its true regions, in this process. Return the ids."""
    from concurrent.futures import ThreadPoolExecutor

    sources = (Source(paint(n), f"p{n}", meta, label_map(n)) for n in seeds)
    with ThreadPoolExecutor(1) as executor:
        report = target.ingest(sources, executor=executor, jobs=1, **options)
    assert not report.failed
    return report.ids


def annotated(seed, shift=0):
    """Return a picture with a mask, a box inside it and one beside it, each with an embedding."""
    rows, columns = np.mgrid[:30, :40]
    body = np.hypot(rows - 14, columns - 16) < 10 + seed % 4
    cow, head, sky = (np.cos(np.arange(16) * n + seed / 10) for n in (1, 2, 3))
    regions = [
        Region(mask=body, label="cow", key="body", meta={"age": seed}, embedding=cow),
        Region((0.35, 0.3, 0.5 + shift, 0.5), label="head", key=7, embedding=head),
        Region((0.6, 0, 1, 0.4), embedding=sky),
    ]
    return Source(paint(seed, (32, 24)), f"a{seed}", regions=regions)
