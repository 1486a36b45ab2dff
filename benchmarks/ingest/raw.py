"""Time a worker on raw files against a JPEG of the same photo: read, hash, decode and segment.

    python -m benchmarks.ingest.raw DATA/formats/derived/iphone13_12mp_p3.jpg [--quick]

The raw files are uncompressed DNGs made from the photo, which differ in their previews. The files
take turns, and each figure is a median of processor time. Set OMP_NUM_THREADS=1, as workers have.
"""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from blobsql.library import inputs, worker_task
from blobsql.vision import recipes

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from cameras import dng

PREVIEWS = {"a full-size preview": 1, "a preview a quarter as wide": 4, "no usable preview": 32}


def seconds(path):
    start = time.process_time()
    (result,) = worker_task.process(list(inputs.items(path)), recipes.find("blobworld"), False)
    assert not isinstance(result, str), result
    return time.process_time() - start


def main(jpeg, rounds):
    photo, files = Image.open(jpeg).convert("RGB"), {"the JPEG": jpeg}
    with TemporaryDirectory() as folder:
        for name, factor in PREVIEWS.items():
            files[f"DNG, {name}"] = path = Path(folder, f"{factor}.dng")
            path.write_bytes(dng(np.asarray(photo), np.asarray(photo.reduce(factor))))
        table = [[seconds(path) for path in files.values()] for _ in range(1 + rounds)][1:]
    times = [median(column) for column in zip(*table, strict=True)]
    for name, taken in zip(files, times, strict=True):
        print(f"{name:34} {taken * 1000:4.0f} ms  {taken / times[0]:4.2f}×")


if __name__ == "__main__":
    main(Path(sys.argv[1]), 3 if "--quick" in sys.argv else 15)
