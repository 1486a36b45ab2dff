"""What the collections of the page's tests are made of."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import paintings
from blobsql import Region, Source

MARKUP = "<img src=x onerror=alert(1)>"
IMAGES = 50  # more than a page
LONG_NAME = "IMG_20240131_174502.png"
COW, HEAD = (0.1, 0.2, 0.6, 0.9), (0.2, 0.3, 0.4, 0.5)
GRASS = np.add.outer(np.arange(48) / 48, np.arange(72) / 72) > 1.2


def ingest(target, pictures, **options):
    with ThreadPoolExecutor(1) as executor:
        report = target.ingest(pictures, executor=executor, jobs=1, **options)
    assert not report.failed
    return report.ids


def farm(seed):
    """Return a picture with a mask, and with boxes that overlap it and each other."""
    regions = [
        Region(COW, label="cow"),
        Region(HEAD, label="head"),
        Region(mask=GRASS, label="grass"),
    ]
    regions += [Region((0.7, 0.05, 0.95, 0.3), label="cow")] * (seed % 2)
    return Source(paintings.paint(seed, (144, 96)), f"farm{seed}", regions=regions)
