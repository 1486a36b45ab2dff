"""A slow, plain reading of docs/language.md, which shares no arithmetic with the product."""

import math
import struct
from itertools import permutations

import numpy as np
from psycopg.rows import dict_row

from blobsql.language import tree
from blobsql.vision import features
from blobsql.vision.features import semantic

SKETCHED = {
    "contrast": "texture", "anisotropy": "texture", "x": "position", "y": "position",
    "area": "shape", "elongation": "shape", "orientation": "shape",
}  # fmt: skip
TOWARD = {"left_of": (1, 0), "right_of": (-1, 0), "above": (0, 1), "below": (0, -1)}


class Reference:
    """Scores for the images of a collection, as a connection sees them now."""

    def __init__(self, connection, collection="default"):
        def rows(sql, *parameters):
            return connection.cursor(row_factory=dict_row).execute(sql, parameters).fetchall()

        (found,) = rows("SELECT recipe FROM blobsql.collection WHERE name = %s", collection)
        self.recipe = found["recipe"]
        of = "SELECT * FROM blobsql.{} WHERE collection = %s".format
        self.images = {x["id"]: x | {"blobs": []} for x in rows(of("images"), collection)}
        self.wholes = {x["image_id"]: x for x in rows(of("image_descriptors"), collection)}
        self.blobs = {x["id"]: x for x in rows(of("descriptors"), collection)}
        for blob in self.blobs.values():
            if blob["image_id"] in self.images:
                self.images[blob["image_id"]]["blobs"].append(blob)
        bins = rows("SELECT l, a, b FROM blobsql.color_bins ORDER BY bin")
        centers = np.array([list(x.values()) for x in bins]) / 20
        self.colors = 2.0 ** -((centers[:, None] - centers) ** 2).sum(axis=2)

    def ranking(self, query):
        scores = self.scores(query)
        return sorted(scores.items(), key=lambda pair: (-round(pair[1], 10), pair[0]))

    def scores(self, query):
        return {number: self.score(query, image) for number, image in self.images.items()}

    def score(self, query, image):
        match query:
            case tree.Like():
                return max((mu for _, mu in self.similarities(query, image)), default=0)
            case tree.Related(name, first, second):
                p, q = (
                    {b["id"]: mu for b, mu in self.similarities(x, image)} for x in (first, second)
                )
                return max(
                    (
                        min(p[j["id"]], q[k["id"]], relation(name, j, k, image))
                        for j, k in permutations(image["blobs"], 2)
                        if j["id"] in p and k["id"] in q
                    ),
                    default=0,
                )
            case tree.Not(operand):
                s, c = self.score(operand, image), self.recipe["cutoff"]
                return c * c * (1 - s) / (c * c * (1 - s) + (1 - c) ** 2 * s)
        weighted = [
            (self.score(x.operand, image), x.factor)
            if isinstance(x, tree.Weighted)
            else (self.score(x, image), 1)
            for x in query.operands
        ]
        if query.operator == "AND":
            return min(1 - w * (1 - s) for s, w in weighted)
        return max(w * s for s, w in weighted)

    def similarities(self, like, image):
        settings = {x.name: x.value for x in like.settings}
        min_area, center = settings.pop("min_area", 0), settings.pop("center", False)
        whole = isinstance(like.example, tree.ImageId)
        example, weights = self.example(like.example)
        candidates = [self.wholes[image["id"]]] if whole else image["blobs"]
        return [
            (blob, math.exp(-self.distance(example, blob, weights | settings, whole) / 2))
            for blob in candidates
            if whole
            or (np.float32(blob["area"]).item() >= min_area and (blob["center"] or not center))
        ]

    def example(self, node):
        match node:
            case tree.BlobId(number):
                return self.blobs[number], self.recipe["weights"]
            case tree.ImageId(number):
                return self.wholes[number], self.recipe["image_weights"]
            case tree.Center(tree.ImageId(number)):
                (blob,) = (
                    x for x in self.blobs.values() if x["image_id"] == number and x["center"]
                )
                return blob, self.recipe["weights"]
        color = "categories" if "categories" in self.recipe["weights"] else "color"
        given = {}
        for setting in node.settings:
            given.setdefault(SKETCHED.get(setting.name, color), {})[setting.name] = setting.value
        descriptors = {
            name: features.find(name).space.encode(np.array(features.find(name).sketch(**values)))
            for name, values in given.items()
        }
        return descriptors, dict.fromkeys(given, 1)

    def distance(self, a, b, weights, whole=False):
        return sum(
            w * self.between(name, a[name], b[name], whole) for name, w in weights.items() if w
        )

    def between(self, name, a, b, whole):
        if name in ("color", "background"):
            difference = histogram(a, 218) - histogram(b, 218)
            return difference @ self.colors @ difference
        if name == "texture" and whole:
            halves = 2 * (histogram(a, 42) - histogram(b, 42)).reshape(2, 21)
            near = 2.0 ** -((np.arange(21)[:, None] - np.arange(21)) ** 2)
            return np.mean([half @ near @ half for half in halves])
        if name == "semantic":
            x, y = (np.frombuffer(data, np.int8).astype(float) for data in (a, b))
            return semantic.SCALE * ((x / np.linalg.norm(x) - y / np.linalg.norm(y)) ** 2).sum()
        pairs = zip(struct.iter_unpack("<f", a), struct.iter_unpack("<f", b), strict=True)
        power = {"categories": 1, "correlogram": 1, "texture": 2, "position": 2, "shape": 2}[name]
        return sum(abs(x - y) ** power for (x,), (y,) in pairs if not math.isnan(x))


def histogram(descriptor, length):
    counts = np.zeros(length)
    for place, count in struct.iter_unpack("<BH", descriptor):
        counts[place] = count
    return counts / (counts.sum() or 1)


def relation(name, j, k, image):
    dx, dy = (
        (np.float32(k[axis]).item() - np.float32(j[axis]).item()) * image[size]
        for axis, size in (("x", "width"), ("y", "height"))
    )
    j_along_k, k_along_j = j["borders"][k["number"] - 1] / 255, k["borders"][j["number"] - 1] / 255
    if name == "near":
        r = 2 - math.hypot(dx, dy) / (math.hypot(image["width"], image["height"]) / 4)
    elif name == "touches":
        r = max(j_along_k, k_along_j) / 0.1
    elif name == "inside":
        r = (j_along_k - 0.5) / 0.25
    elif dx == dy == 0:
        r = 0
    else:
        cosine = (dx * TOWARD[name][0] + dy * TOWARD[name][1]) / math.hypot(dx, dy)
        r = 2 - math.degrees(math.acos(cosine)) / 45
    return min(max(r, 0), 1)


def assert_top(results, scores, k=None, skip=0):
    """Check that rows are the top k by `scores`, within rounding, and in order."""
    best = sorted(scores.values(), reverse=True)[skip : None if k is None else skip + k]
    assert [row.rank for row in results] == list(range(skip + 1, skip + len(best) + 1))
    np.testing.assert_allclose([row.score for row in results], best, atol=1e-6)
    np.testing.assert_allclose([scores[row.image_id] for row in results], best, atol=1e-6)
    order = [(-row.score, row.image_id) for row in results]
    assert order == sorted(set(order))
