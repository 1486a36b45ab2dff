"""Time each hand-written kernel against its counterpart in scikit-image, on one photo.

    python -m benchmarks.segmenting.kernels

The kernels' docstrings quote these ratios.
"""

import time

import numpy as np
from skimage import color, data, feature, filters, graph, measure

import blobsql
from blobsql.model.run_lengths import Rectangles
from blobsql.vision.pixels import cells, color_names, correlogram_counts, lab
from blobsql.vision.regions.geometry import Geometry
from blobsql.vision.segmenters.blobworld import boundaries, connectivity
from blobsql.vision.segmenters.semantic import graph as merging
from blobsql.vision.segmenters.semantic.superpixels import edges, superpixels


def microseconds(call, times=15):
    """Return the least CPU time of several calls."""
    taken = []
    for _ in range(times):
        start = time.thread_time()
        call()
        taken.append(time.thread_time() - start)
    return min(taken) * 1e6


def main():
    found = blobsql.segment(data.coffee())
    picture, labels, count = found.picture, found.labels, len(found.blobs)
    planes, named = lab.lab(picture), color_names.categories(picture)
    halved = planes[:, ::2, ::2].copy()
    framed = boundaries._framed(labels)
    flat, width = framed.ravel(), framed.shape[1]
    strength = edges(planes)
    pieces = superpixels(strength, None)
    sums = np.random.default_rng(0).random((pieces.max(), 64), np.float32)
    angles = np.arange(4) * np.pi / 4

    def merge_with_skimage():
        rag = graph.rag_boundary(pieces, strength)
        graph.merge_hierarchical(
            pieces, rag, np.inf, False, True, lambda *_: None, lambda *_: {"weight": 1.0}
        )

    pairs = {
        "color.rgb2lab": (lambda: lab.to_lab(picture.rgb), lambda: color.rgb2lab(picture.rgb)),
        "filters.gaussian": (
            lambda: cells.blur(halved, 4),
            lambda: filters.gaussian(halved, 1, mode="constant", channel_axis=0),
        ),
        "measure.label": (
            lambda: connectivity._connect(labels),
            lambda: measure.label(labels, connectivity=1),
        ),
        "filters.rank.majority": (
            lambda: boundaries._vote(flat, boundaries._boundary(flat, width), width, count),
            lambda: filters.rank.majority(labels, np.ones((3, 3), bool)),
        ),
        "measure.regionprops_table": (
            lambda: Geometry.of(Rectangles.of_labels(labels, count), labels.shape),
            lambda: measure.regionprops_table(
                labels, properties=["area", "centroid", "bbox", "inertia_tensor"]
            ),
        ),
        "feature.graycomatrix": (
            lambda: correlogram_counts._count(named, labels, count + 1, len(color_names.NAMES)),
            lambda: [
                feature.graycomatrix(np.where(labels == n, named, 11), [1], angles, 12)
                for n in range(1, count + 1)
            ],
        ),
        "graph.merge_hierarchical": (
            lambda: merging.merge(merging.Graph.of(pieces, sums, planes, strength), 1e9),
            merge_with_skimage,
        ),
    }
    print("| scikit-image | Its µs | Ours | Ratio |\n|---|---|---|---|")
    for name, calls in pairs.items():
        ours, theirs = map(microseconds, calls)
        print(f"| `{name}` | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
