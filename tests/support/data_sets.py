"""A few drawn pictures, with labels in the layout of each public set that the benchmarks read."""

import json

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import savemat

WIDTH, HEIGHT = 160, 120
CLASSES = ["void", "sky", "grass", "dog", "cat"]
COLORS = np.array([(0, 0, 0), (110, 160, 235), (50, 140, 60), (130, 80, 40), (235, 220, 60)])
# How many dogs and cats the pictures hold, in turn. Any five in a row have enough of each count.
ANIMALS = [(3, 2), (3, 2), (3, 2), (1, 0), (0, 1)]
PICTURES = 25  # enough to search for a pair of classes, and to leave some after twenty marks
COREL_WORDS = ["tiger", "zebra", "horses", "polar", "grizzly", "plane"]


class Scene:
    """Sky over grass, with dogs in a row to the left of cats. All are discs."""

    def __init__(self, seed, place):
        random, (dogs, cats) = np.random.default_rng(seed), ANIMALS[place % len(ANIMALS)]
        self.things = [
            (name, [4 + 31 * n, int(random.integers(50, 60)), side, side])
            for n, name in enumerate(["dog"] * dogs + ["cat"] * cats)
            for side in [26 if dogs and cats else 16]
        ]
        instances = Image.new("L", (WIDTH, HEIGHT), 1)
        pen = ImageDraw.Draw(instances)
        pen.rectangle((0, random.integers(30, 50), WIDTH, HEIGHT), 2)
        for number, (_, (x, y, across, down)) in enumerate(self.things, 3):
            pen.ellipse((x, y, x + across, y + down), number)
        self.instances = np.asarray(instances)
        kinds = [0, 1, 2, *(CLASSES.index(name) for name, _ in self.things)]
        self.labels = np.uint8(kinds)[self.instances]
        colors = COLORS + random.normal(0, 12, COLORS.shape)
        noise = random.normal(0, 8, (HEIGHT, WIDTH, 3))
        self.rgb = (colors[self.labels] + noise).clip(0, 255).astype(np.uint8)


def write(folder):
    """Fill a folder with all the sets, and return it."""
    for write_set in (_coco, _msrc, _corel1k, _corel5k, _bsds500):
        write_set(folder / write_set.__name__.removeprefix("_"))
    return folder


def _save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _coco(folder):
    images, annotations, captions, near_misses = [], [], {}, []
    for number in range(1, 2 * PICTURES + 1):
        scene, name = Scene(number, number // 2), f"{number:012}.jpg"
        _save(scene.rgb, folder / "images" / name)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for kind, (x, y, across, down) in scene.things:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": CLASSES.index(kind),
                    "bbox": [x, y, across, down],
                    "segmentation": [[x, y, x + across, y, x + across, y + down, x, y + down]],
                    "area": across * down,
                    "iscrowd": 0,
                }
            )
        true, false = (f"A {scene.things[0][0]} on the {place}." for place in ("grass", "sand"))
        captions[name] = [true]
        near_misses.append({"file_name": name, "kind": "replace_obj", "true": true, "false": false})
    categories = [{"id": CLASSES.index(name), "name": name} for name in ("dog", "cat")]
    instances = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(instances))
    sentences = {"captions": captions, "near_misses": near_misses}
    (folder / "sentences.json").write_text(json.dumps(sentences))


def _msrc(folder):
    for number in range(PICTURES):
        scene, name = Scene(100 + number, number), f"{number:02}_1_s"
        _save(scene.rgb, folder / f"images/{name}.jpg")
        _save(scene.labels, folder / f"labels/{name}.png")
        _save(scene.instances, folder / f"instances/{name}.png")
    (folder / "classes.txt").write_text("\n".join(CLASSES))


def _corel1k(folder):
    for number in range(3, 7):  # a name's last digit says whether it is tuned on
        _save(Scene(200 + number, 3).rgb, folder / f"dogs/1{number}.jpg")
        _save(Scene(210 + number, 4).rgb, folder / f"cats/2{number}.jpg")


def _corel5k(folder):
    """Every picture is of sky, and three are of each of the Blobworld paper's categories."""
    rows, words = ["path\tcd\tkeywords"], COREL_WORDS * 3
    for number, word in enumerate(words + ["grass"] * 22):
        _save(Scene(300 + number, number).rgb, folder / f"images/{number:02}.jpeg")
        rows.append(f"images/{number:02}.jpeg\t10000\tsky {word}")
    (folder / "labels.tsv").write_text("\n".join(rows))


def _bsds500(folder):
    (folder / "groundTruth/val").mkdir(parents=True)
    for number in range(2):
        scene = Scene(400 + number, number)
        _save(scene.rgb, folder / f"images/val/{number}.jpg")
        people = np.array([[{"Segmentation": x} for x in (scene.instances, scene.labels)]])
        savemat(folder / f"groundTruth/val/{number}.mat", {"groundTruth": people})
