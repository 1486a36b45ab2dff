"""Measure how well edits of a photo are told from other photos that take its name.

    python -m benchmarks.ingest.edits DATA/corel1k [--photos 40]

Each photo is edited in several ways, and also compared with the next file in its folder, which in
Corel's sets shows the same subject. An edit counts as found if its corners are placed within 3%.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from blobsql.pictures import alignment, decoding, thumbnails
from blobsql.vision import recipes

CORNERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])


def cropped(photo, left, top, right, bottom):
    """Return a crop, and the transform from it to the photo."""
    box = np.array([left, top, right, bottom]) * (photo.size * 2)
    back = [[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]]
    return photo.crop(box.round().tolist()), np.array(back)


def straightened(photo, degrees):
    crop, back = cropped(photo.rotate(degrees, Image.Resampling.BICUBIC), 0.1, 0.1, 0.9, 0.9)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = np.array([[photo.width, 0, -photo.width / 2], [0, photo.height, -photo.height / 2]])
    centre = np.vstack([centre, [0, 0, 1]])
    return crop, np.linalg.inv(centre) @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]] @ centre @ back


def edits(photo):
    same, painted = np.eye(3), photo.copy()
    ImageDraw.Draw(painted).rectangle([0, 0, photo.width * 0.4, photo.height * 0.4], "red")
    return {
        "brighter": (ImageEnhance.Brightness(photo).enhance(1.4), same),
        "grey, at half size": (photo.convert("L").reduce(2), same),
        "a sixth painted over": (painted, same),
        "turned": (photo.rotate(90, expand=True), np.array([[0, -1, 1], [1, 0, 0], [0, 0, 1]])),
        "cropped to 80%": cropped(photo, 0.15, 0.05, 0.95, 0.85),
        "cropped to 50%": cropped(photo, 0.3, 0.2, 0.8, 0.7),
        "cropped to a strip": cropped(photo, 0.2, 0, 0.65, 1),
        "straightened by 3°": straightened(photo, 3),
    }


def thumbnail(photo):
    return thumbnails.thumbnail(decoding.read(photo, recipes.find("blobworld").side))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=40)
    given = parser.parse_args()
    files = sorted(given.folder.glob("**/*.jpg"))
    places = np.linspace(0, len(files) - 2, given.photos).astype(int)
    found, seconds = Counter(), Counter()
    for place in places:
        photo = Image.open(files[place]).convert("RGB")
        other = {"another photo": (Image.open(files[place + 1]), None)}
        for name, (edited, back) in (edits(photo) | other).items():
            pair = thumbnail(photo), thumbnail(edited)
            start = time.process_time()
            transform = alignment.align(*pair)
            seconds[name] += time.process_time() - start
            found[name] += transform is not None and (
                back is None or abs((np.linalg.inv(transform) - back) @ CORNERS).max() < 0.03
            )
    for name, count in found.items():
        print(f"{name:22} {count:3} of {len(places)}  {seconds[name] / len(places) * 1000:4.0f} ms")


if __name__ == "__main__":
    main()
