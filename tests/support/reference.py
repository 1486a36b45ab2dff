"""A slow, plain reading of docs/language.md, which shares no arithmetic with the product."""

import math
import struct
from base64 import b64decode
from functools import cache

import numpy as np
from psycopg.rows import dict_row

from blobsql.language import tree
from blobsql.model.distances import Embedding
from blobsql.model.recipe import Recipe
from blobsql.vision import features

SKETCHED = {
    "contrast": "texture", "anisotropy": "texture", "x": "position", "y": "position",
    "area": "shape", "elongation": "shape", "orientation": "shape",
}  # fmt: skip
TOWARD = {"left_of": (1, 0), "right_of": (-1, 0), "above": (0, 1), "below": (0, -1)}


class Reference:
    """Scores for the images of a collection, as a connection sees them now."""

    def __init__(self, connection, collection="default", phrases=(), scenes=()):
        self.phrases, self.scenes = dict(phrases), dict(scenes)  # the descriptors of each

        def rows(sql, *parameters):
            return connection.cursor(row_factory=dict_row).execute(sql, parameters).fetchall()

        (found,) = rows("SELECT recipe FROM blobsql.collection WHERE name = %s", collection)
        self.recipe = found["recipe"]
        of = "SELECT * FROM blobsql.{} WHERE collection = %s".format
        self.images = {x["id"]: x | {"blobs": []} for x in rows(of("images"), collection)}
        self.sources = rows(of("sources"), collection)
        self.wholes = {x["image_id"]: x for x in rows(of("image_descriptors"), collection)}
        self.blobs = {x["id"]: x for x in rows(of("descriptors"), collection)}
        self.taught = {x["name"]: x for x in rows(of("examples"), collection) if x["learned"]}
        for blob in self.blobs.values():
            if blob["image_id"] in self.images:
                self.images[blob["image_id"]]["blobs"].append(blob)
        bins = rows("SELECT l, a, b FROM blobsql.color_bins ORDER BY bin")
        centers = np.array([list(x.values()) for x in bins]) / 20
        self.example, self.curve = cache(self.example), cache(self.curve)
        self.colors = 2.0 ** -((centers[:, None] - centers) ** 2).sum(axis=2)

    def ranking(self, query):
        scores = self.scores(query)
        return sorted(scores.items(), key=lambda pair: (-round(pair[1], 10), pair[0]))

    def scores(self, query):
        return {number: self.score(query, image) for number, image in self.images.items()}

    def score(self, query, image):
        return self.formula(query, lambda term: self.term(term, image))

    def formula(self, query, term):
        match query:
            case tree.Not(operand):
                return self.complement(self.formula(operand, term))
            case tree.Junction(operands=operands) | tree.Blend(operands):
                weighted = [
                    (self.formula(x.operand, term), x.factor)
                    if isinstance(x, tree.Weighted)
                    else (self.formula(x, term), 1)
                    for x in operands
                ]
                if isinstance(query, tree.Blend):
                    return math.prod(s**w for s, w in weighted) ** (1 / sum(w for _, w in weighted))
                if query.operator == "AND":
                    return min(1 - w + w * s for s, w in weighted)
                return max(w * s for s, w in weighted)
        return term(query)

    def complement(self, s):
        c = self.recipe["cutoff"]
        return c * c * (1 - s) / (c * c * (1 - s) + (1 - c) ** 2 * s)

    def meets(self, condition, image):
        """For `named`, this knows only a single word in ASCII, and metadata that is flat."""
        if condition.function == "named":
            own = [x for x in self.sources if x["image_id"] == image["id"]]
            texts = [x[name] or "" for x in own for name in ("key", "path")]
            return any(
                condition.argument in str(x).lower() for x in [*texts, *image["meta"].values()]
            )
        first, *_, last = condition.argument.split("..") * 2
        day = image["meta"].get("taken", "")[:10]
        return bool(day) and first <= day <= f"{last or 9999}-99"

    def term(self, query, image):
        if isinstance(query, tree.Condition):
            return float(self.meets(query, image))
        if isinstance(query, tree.Like) and isinstance(query.example, tree.Scene):
            example = self.scenes[query.example.text]
            distance = self.distance(example, self.wholes[image["id"]], {"scene": 1}, whole=True)
            middle, width = self.recipe["settings"]["scene_curve"]
            return 1 / (1 + math.exp((distance - middle) / width))
        if isinstance(query, tree.Like) and isinstance(query.example, tree.ImageId):
            return self.similarity(query, self.wholes[image["id"]], whole=True)
        if not isinstance(query, tree.Count):
            return max(self.each(query, image["id"]).values(), default=0)
        things = sorted(self.things(query.operand, image).values(), reverse=True)
        n = query.number
        enough, more = ([1, *things] + [0] * (n + 1))[n : n + 2]
        return {
            ">=": enough,
            ">": more,
            "<": self.complement(enough),
            "<=": self.complement(more),
            "=": min(enough, self.complement(more)),
        }[query.comparison]

    def things(self, query, image):
        """As `each`, but 0 for a blob that is joined to one that scores higher."""
        mu = self.each(query, image["id"])
        ranked = sorted(image["blobs"], key=lambda x: (-round(mu[x["id"]], 10), x["number"]))
        return {
            j["id"]: 0 if any(self.joined(j, k) for k in ranked[:place]) else mu[j["id"]]
            for place, j in enumerate(ranked)
        }

    def each(self, query, number):
        """The score of each blob of an image, by id."""
        image = self.images[number]
        blobs = {blob["id"]: blob for blob in image["blobs"]}
        match query:
            case tree.Like():
                return {j: self.similarity(query, blob) for j, blob in blobs.items()}
            case tree.Label(name):
                return {
                    j: float((x["label"] or "").lower() == name.lower()) for j, x in blobs.items()
                }
            case tree.Same(operand):
                return self.each(operand, number)
            case tree.Related(name, first, second):
                if first == second:
                    p = q = self.things(first, image)
                else:
                    p, q = self.each(first, number), self.each(second, number)

                def two(j, k):
                    better = round(p[j], 10) > round(p[k], 10) and round(q[k], 10) > round(q[j], 10)
                    return j != k and (better or not self.joined(blobs[j], blobs[k]))

                return {
                    j: max(
                        min(p[j], q[k], relation(name, blobs[j], blobs[k], image)) * two(j, k)
                        for k in blobs
                    )
                    for j in blobs
                }
        inner = cache(lambda term: self.each(term, number))
        return {j: self.formula(query, lambda term, j=j: inner(term)[j]) for j in blobs}

    def joined(self, j, k):
        if self.recipe["name"] in ("blobworld", "obir", "obir_grid") or j["supplied"]:
            return False
        if j["borders"]:
            return max(along(j, k), along(k, j)) > 0.1
        return area(shared(j, k)) > 0.7 * min(area(box(j)), area(box(k)))

    def similarity(self, like, blob, whole=False):
        settings = {x.name: x.value for x in like.settings}
        areas = np.float32([settings.pop("min_area", 0), settings.pop("max_area", 1)])
        center = settings.pop("center", False)
        if not whole and not (areas[0] <= np.float32(blob["area"]) <= areas[1]):
            return 0
        if center and not blob["center"]:
            return 0
        example, weights = self.example(like.example)
        distance = self.distance(example, blob, weights | settings, whole)
        if not (curve := self.curve(like.example, tuple(settings.items()), whole)):
            return math.exp(-distance / 2)
        return 1 / (1 + math.exp(min((distance - curve[0]) / curve[1], 200)))

    def curve(self, node, settings, whole):
        """A taught name keeps its own. That of a stored example follows its feature's weight."""
        if isinstance(node, tree.Bound):
            return self.taught[node.name]["learned"]["curve"]
        example, weights = self.example(node)
        leading = max(weights, key=weights.get)
        fit = features.find(leading, "image" if whole else "blob").curve
        weight = dict(settings).get(leading, 1)
        phrase = isinstance(node, tree.Phrase)
        if fit and weight and not isinstance(node, tree.Sketch):
            return [weight * x for x in fit(example[leading], Recipe(**self.recipe), phrase)]
        return None

    def example(self, node):
        match node:
            case tree.BlobId(number):
                return self.blobs[number], self.recipe["weights"]
            case tree.ImageId(number):
                return self.wholes[number], self.recipe["image_weights"]
            case tree.Bound(name):
                taught = self.taught[name]
                descriptors = {x: b64decode(y) for x, y in taught["blob"]["descriptors"].items()}
                return descriptors, taught["learned"]["weights"]
            case tree.Phrase(text):
                return self.phrases[text], self.recipe["weights"]
            case tree.Center(tree.ImageId(number)):
                (blob,) = (
                    x for x in self.blobs.values() if x["image_id"] == number and x["center"]
                )
                return blob, self.recipe["weights"]
        named = not any(str(x.value).startswith("#") for x in node.settings)
        takers = ["names"] * named + ["categories", "color"]
        color = next(x for x in takers if x in self.recipe["weights"])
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
        if isinstance(space := features.find(name, "image" if whole else "blob").space, Embedding):
            x, y = (np.frombuffer(data, np.int8).astype(float) for data in (a, b))
            return space.scale * ((x / np.linalg.norm(x) - y / np.linalg.norm(y)) ** 2).sum()
        if name == "names":
            return sum(abs(x - y) for x, y in zip(a, b, strict=True)) / 250
        pairs = zip(struct.iter_unpack("<f", a), struct.iter_unpack("<f", b), strict=True)
        power = {"categories": 1, "correlogram": 1, "texture": 2, "position": 2, "shape": 2}[name]
        return sum(abs(x - y) ** power for (x,), (y,) in pairs if not math.isnan(x))


def histogram(descriptor, length):
    counts = np.zeros(length)
    for place, count in struct.iter_unpack("<BH", descriptor):
        counts[place] = count
    return counts / (counts.sum() or 1)


def along(j, k):
    return j["borders"][k["number"] - 1] / 255


def box(blob):
    return [np.float32(blob[edge]).item() for edge in ("x_min", "y_min", "x_max", "y_max")]


def shared(j, k):
    """The box that two have in common. Where they are apart, it is inside out."""
    edges = list(zip(box(j), box(k), strict=True))
    return [*map(max, edges[:2]), *map(min, edges[2:])]


def area(edges):
    left, top, right, bottom = edges
    return max(right - left, 0) * max(bottom - top, 0)


def relation(name, j, k, image):
    width, height = image["width"], image["height"]
    dx = (np.float32(k["x"]).item() - np.float32(j["x"]).item()) * width
    dy = (np.float32(k["y"]).item() - np.float32(j["y"]).item()) * height
    if name == "near":
        r = 2 - math.hypot(dx, dy) / (math.hypot(width, height) / 4)
    elif name == "touches" and j["borders"]:
        r = max(along(j, k), along(k, j)) / 0.1
    elif name == "touches":
        left, top, right, bottom = shared(j, k)
        gap = math.hypot(max(left - right, 0) * width, max(top - bottom, 0) * height)
        r = 1 - gap / (0.02 * math.hypot(width, height))
    elif name == "inside" and j["borders"]:
        r = (along(j, k) - 0.5) / 0.25
    elif name == "inside":
        r = (area(shared(j, k)) / area(box(j)) - 0.5) / 0.4 * (area(box(j)) <= area(box(k)))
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
