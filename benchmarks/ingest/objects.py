"""Time an `objects` ingest, from files to rows, against plain loops over the same two models.

    python -m benchmarks.ingest.objects DATA [--photos 100]

One loop is `transformers` in float32. The other is ONNX Runtime in bytes, made the usual way: torch
exports the models and `quantize_dynamic` quantises them, once, into the cache folder. All times are
CPU time on one core. The ingest's includes starting its worker, loading the models and the server's
work, and each loop runs half before it and half after, already loaded and warm.

It runs on COCO's photos, and on copies of them that are reduced to 384 pixels.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import torch
import transformers
from PIL import Image
from transformers import AutoImageProcessor, OwlViTForObjectDetection, SiglipVisionModel

from benchmarks import scratch
from benchmarks.quality.objects import seconds
from blobsql.paths import cache_folder
from blobsql.vision import recipes, segmenters
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.runtime import onnxruntime  # with its telemetry off

LOOPED = 4  # photos that go through each loop, on each side of an ingest
SMALL = 384


class Detector(torch.nn.Module):
    """OWL-ViT's picture side: a box and an embedding for each patch."""

    def __init__(self, folder):
        super().__init__()
        self.model = OwlViTForObjectDetection.from_pretrained(folder)

    def forward(self, pixels):
        grid, _ = self.model.image_embedder(pixels)
        tokens = grid.flatten(1, 2)
        return self.model.box_predictor(tokens, grid), self.model.class_predictor(tokens)[1]


class Embedder(torch.nn.Module):
    """SigLIP's picture side."""

    def __init__(self, folder):
        super().__init__()
        self.model = SiglipVisionModel.from_pretrained(folder)

    def forward(self, pixels):
        return self.model(pixels).pooler_output


def in_bytes(module, pixels, name):
    """Return a function that runs a module in ONNX Runtime, with dynamically quantised matrices."""
    from onnxruntime.quantization import quantize_dynamic

    path = cache_folder() / "benchmarks" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            exact, rounded = Path(folder, "exact.onnx"), Path(folder, "rounded.onnx")
            torch.onnx.export(module, (pixels,), exact, input_names=["pixels"], dynamo=False)
            quantize_dynamic(exact, rounded, op_types_to_quantize=["MatMul"], per_channel=True)
            rounded.rename(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})


def loops(recipe, photo):
    """Return, by each loop's name, its image processor and its function for each model."""
    found = {"float32 transformers": [], "ONNX Runtime in bytes": []}
    for role, kind in (("detector", Detector), ("model", Embedder)):
        checkpoint = Checkpoint.pinned(recipe.model, role)
        processor = AutoImageProcessor.from_pretrained(checkpoint.folder)
        module, example = kind(checkpoint.folder).eval(), pixels_of(processor, photo)
        runs = module, in_bytes(module, example, checkpoint.checksum)
        for steps, run in zip(found.values(), runs, strict=True):
            run(example)
            steps.append((processor, run))
    return found


def pixels_of(processor, path):
    return processor(images=Image.open(path).convert("RGB"), return_tensors="pt").pixel_values


def loop_seconds(steps, paths):
    start = process_time()
    for path in paths:
        for processor, run in steps:
            run(pixels_of(processor, path))
    return (process_time() - start) / len(paths)


def compare(title, collection, paths, peers):
    before = {name: loop_seconds(steps, paths[:LOOPED]) for name, steps in peers.items()}
    start = seconds(collection)
    assert collection.ingest(paths, jobs=1).added == len(paths)
    ours = (seconds(collection) - start) / len(paths)
    print(f"{title}: {ours * 1000:.0f} ms a photo")
    for name, steps in peers.items():
        theirs = (before[name] + loop_seconds(steps, paths[-LOOPED:])) / 2
        print(f"  {name:22}{theirs * 1000:6.0f} ms: {theirs / ours:.2f}× as fast", flush=True)


def reduced(path, folder):
    image = Image.open(path).convert("RGB")
    image.thumbnail((SMALL, SMALL))
    image.save(copy := Path(folder, path.name), quality=90)
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with coco/")
    parser.add_argument("--photos", type=int, default=100)
    arguments = parser.parse_args()
    first, *paths = sorted(arguments.folder.glob("coco/images/*[13579].jpg"))[
        : arguments.photos + 1
    ]

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    peers = loops(segmenters.prepare(recipes.find("objects")), first)
    with scratch.collection() as collection, TemporaryDirectory() as folder:
        # What is done once: the graphs, the kernels, and the text model in the database.
        collection.ingest(first, recipe="objects", jobs=1)
        compare(f"{len(paths)} photos", collection, paths, peers)
        compare(f"At {SMALL} pixels", collection, [reduced(x, folder) for x in paths], peers)


if __name__ == "__main__":
    main()
