"""YOLO sets in and out."""

import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps

import blobsql
import listings
import paintings
from blobsql import UsageError
from blobsql.library import file_types, yolo
from coco_files import compressed, exported, ingest, load

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZE = 200, 100
BOX, POLYGON = "2 0.25 0.4167 0.3 0.2\n", "0 0.1 0.1 0.5 0.1 0.3 0.9\n"
TURNED = "1 0.5 0.1 0.7 0.5 0.6 0.7 0.4 0.3\n"
NAMES = "names: [cow, no, 'brebis égarée', unused]\n"


@pytest.fixture
def make(tmp_path):
    """Write files under one folder, by their paths. A picture is given by its seed."""

    def call(files):
        for name, content in files.items():
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            path.write_bytes(content.encode() if is_text else paintings.png(content, SIZE))
        return tmp_path / "set"

    return call


def boxes(db, name):
    return {x.label: pytest.approx(x.box, abs=1e-6) for x in db.image(name).blobs}


def files_in(folder, pattern):
    return {x.relative_to(folder): x.read_bytes() for x in folder.glob(pattern)}


def test_a_set_comes_back_with_its_splits_and_its_correction(make, db, cli, sql, tmp_path):
    folder = make(
        {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"}
        | {"images/train/a.png": 0, "labels/train/a.txt": BOX + "0 0.5 0.5 1 1\n"}
        | {"images/train/b.png": 1, "labels/train/b.txt": POLYGON + TURNED}
        | {"images/val/a.png": 0, "labels/val/a.txt": "", "images/val/c.png": 2, "logo.png": 3}
    )
    report = ingest(db, blobsql.from_yolo(folder, folder / "data.yaml"))
    assert (report.added, report.failed, report.skipped) == (4, [], {yolo.UNLISTED: 1})
    assert boxes(db, "b.png") == {"cow": (0.1, 0.1, 0.5, 0.9), "no": (0.4, 0.1, 0.7, 0.7)}
    assert [x.area for x in db.image("b.png").blobs] == pytest.approx([0.16, 0.08], abs=0.005)
    assert cli("ingest", folder, "--yolo", folder / "data.yaml").stdout.startswith("0 added, 4 unc")

    sql("UPDATE blobsql.blobs SET label = 'goat' WHERE label = 'brebis égarée'")
    assert cli("export", "--yolo", out := tmp_path / "out").exit_code == 0
    make({"labels/train/a.txt": f"4{BOX[1:]}0 0.5 0.5 1 1\n", "labels/val/c.txt": ""})
    assert files_in(out, "*/*/*") == files_in(folder, "*/*/*")
    assert yaml.safe_load((out / "data.yaml").read_text("utf-8")) == {
        "train": "images/train",
        "val": "images/val",
        "names": dict(enumerate(["cow", "no", "brebis égarée", "unused", "goat"])),
    }
    assert "is not empty" in cli("export", "--yolo", out).stderr

    found = exported(db, folder)
    assert [x["bbox"] for x in found["annotations"][:2]] == [[20, 31.67, 60, 20], [0, 0, 200, 100]]
    assert found["annotations"][2]["segmentation"] == [[20, 10, 100, 10, 60, 90]]
    assert len({x["id"] for x in found["annotations"]}) == 4


@pytest.mark.parametrize(
    ("given", "picture", "labels", "others"),
    [
        (  # Roboflow
            "data.yaml",
            "valid/images/a.png",
            "valid/labels/a.txt",
            {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [a, b, c]"},
        ),
        (  # CVAT, from another machine
            ".",
            "images/train/a.png",
            "labels/train/a.txt",
            {"data.yaml": "path: /gone\ntrain: train.txt\nnames: {2: c}"}
            | {"train.txt": "data/images/train/a.png\n"},
        ),
        ("labels", "images/a.png", "labels/a.txt", {"classes.txt": "a\nb\nc\n"}),  # Label Studio
        ("obj", "obj/a.png", "obj/a.txt", {"obj.names": "\ufeffa\r\nb\r\nc"}),  # Darknet
        ("runs/labels", "x/a.png", "runs/labels/a.txt", {}),  # a detector's output
    ],
)
def test_the_layouts_that_tools_write(make, db, given, picture, labels, others):
    folder = make({picture: 0, labels: "\ufeff2.0\t0.25 5e-1 0.3 0.2 0.87\r\n\r\n"} | others)
    report = ingest(db, blobsql.from_yolo(folder, folder / given))
    assert (report.added, report.failed, report.dropped) == (1, [], [])
    assert boxes(db, "a.png") == {"c" if others else "2": (0.1, 0.4, 0.4, 0.6)}
    assert db.image("a.png").blobs[0].meta == '{"score": 0.87}'


def test_labels_for_one_folder_leave_the_others_alone(make, db):
    folder = make(
        {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"}
        | {"images/train/a.png": 0, "labels/train/a.txt": BOX}
        | {"images/val/b.png": 1, "labels/val/b.txt": POLYGON}
    )
    for split in ("train", "val"):
        report = ingest(db, blobsql.from_yolo(folder, folder / "labels" / split))
        assert (report.added, report.changed, report.skipped[yolo.UNLISTED]) == (1, 0, 1)
    assert list(boxes(db, "a.png")) == ["brebis égarée"]


def test_faulty_rows_and_stray_label_files_are_named(make, db):
    wrong = {
        "0 0.5 0.5": "four or more numbers",
        "0,0.5,0.5,0.1,0.1": "with spaces between",
        "cow 0.5 0.5 0.1 0.1": "expected a class",
        "9 0.5 0.5 0.1 0.1": "no class 9",
        "0 50 50 20 20": "not in 0..1",
        "0 nan 0.5 0.1 0.1": "not in 0..1",
        "0 1.5 0.5 0.1 0.1": "outside the picture",
    }
    rows = "\n".join([*wrong, BOX])
    folder = make(
        {"data.yaml": NAMES, "images/a.png": 0, "labels/a.txt": rows, "labels/b.txt": BOX}
    )
    report = ingest(db, blobsql.from_yolo(folder, folder / "data.yaml"))
    for n, (dropped, message) in enumerate(zip(report.dropped, wrong.values(), strict=True), 1):
        assert dropped.reason.startswith(f"line {n} ") and message in dropped.reason
    assert [x.reason for x in report.failed] == ["no picture has this label file"]
    assert list(boxes(db, "a.png")) == ["brebis égarée"]


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"labels/a.xml": "<annotation>"}, "labels", "Pascal VOC"),
        ({"in.json": "{}"}, "in.json", "try --coco"),
        ({"data.yaml": "train: images"}, "data.yaml", 'no "names"'),
        ({"data.yaml": "names: [a"}, "data.yaml", "not a YOLO data.yaml"),
        ({"data.yaml": "nc: 999999999"}, "data.yaml", "more than 100,000 classes"),
        ({"data.yaml": NAMES}, "data.yaml", "no label file for any picture"),
    ],
)
def test_another_kind_of_set_is_refused(make, files, given, message):
    folder = make(files | {"images/a.png": 0})
    with pytest.raises(UsageError, match=message):
        list(blobsql.from_yolo(folder, folder / given))


def test_label_files_are_never_passed_over_in_silence(make, db):
    labels = {"data.yaml": NAMES, "a.txt": BOX, "a.xml": "<annotation>", "x.json": '{"shapes": []}'}
    report = ingest(db, make(labels | {"a.png": 0, "notes.txt": "Taken in 2021."}))
    assert report.skipped == {file_types.LABELS: 4, file_types.SIDECARS: 1}


def test_poses_come_back(make, db, tmp_path):
    row = "0 0.5 0.5 0.4 0.4 0.45 0.4 2 0 0 0\n"
    settings = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\nnames: [cow]"
    folder = make({"data.yaml": settings, "images/a.png": 0, "labels/a.txt": row})
    ingest(db, blobsql.from_yolo(folder, folder))
    assert exported(db, folder, yolo=tmp_path / "out")["annotations"][0]["keypoints"][:3] == [
        90,
        40,
        2,
    ]
    assert (tmp_path / "out/labels/train/a.txt").read_text() == row
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["flip_idx"] == [1, 0]


@pytest.mark.parametrize("shape", [None, "polygon", "rotated"])
def test_a_coco_file_of_a_turned_photo_becomes_an_upright_set(db, tmp_path, shape):
    red = np.zeros(SIZE[::-1], bool)
    red[10:30, 40:100] = True
    stored = Image.fromarray(np.where(red[..., None], (255, 0, 0), (0, 0, 255)).astype(np.uint8))
    stored.getexif()[0x112] = 6
    (folder := tmp_path / "photos").mkdir()
    stored.save(folder / "a.png", exif=stored.getexif())
    shapes = [
        {"bbox": [40, 10, 60, 20]},
        {"segmentation": compressed(red)},
        {"segmentation": [[40, 10, 100, 10, 100, 15, 40, 15], [40, 25, 100, 25, 100, 30, 40, 30]]},
        {"bbox": [60, -10, 20, 60], "attributes": {"rotation": 90}},
    ]
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 200, "height": 100}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": 18} | x for n, x in enumerate(shapes)
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}],
    }
    load(db, folder, content)
    db.export(yolo=(out := tmp_path / "out"), shape=shape)
    picture = Image.open(out / "images/train/a.jpg")
    assert picture.size == ImageOps.exif_transpose(picture).size == (100, 200)
    ys, xs = (np.asarray(picture)[..., 0] > 128).nonzero()
    rows = (out / "labels/train/a.txt").read_text().splitlines()
    assert [row[:2] for row in rows] == ["1 "] * 4
    for row in rows:
        points = np.array(row.split()[1:], float).reshape(-1, 2) * picture.size
        assert shape == "polygon" or len(points) == (4 if shape else 2)
        points = points if shape else points[0] + np.outer([-0.5, 0.5], points[1])
        sides = [*points.min(axis=0), *points.max(axis=0)]
        assert sides == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=0.75)


def test_a_followed_tables_pictures_come_from_its_rows_or_from_under_roots(db, sql, make, cli):
    folder = make({"a.png": 0})
    sql(f"{listings.TABLE}; {listings.FOLLOW}")
    listings.insert(db.connection, [7])
    sql("CREATE TABLE links (id integer PRIMARY KEY, photo text)")
    sql("INSERT INTO links VALUES (1, %s)", str(folder / "a.png"))
    sql("SELECT blobsql.follow('links', 'id', 'photo', recipe => %s)", listings.RECIPE)
    db.work(once=True, jobs=0, roots=[folder])

    assert not db.collection("listings").export(yolo=folder / "rows").failed
    assert (folder / "rows/images/train/7.png").read_bytes() == listings.photo(7)
    refused = cli("export", "-c", "links", "--yolo", folder / "refused")
    assert "--root" in refused.stderr and not files_in(folder, "refused/*/*/*")
    assert cli("export", "-c", "links", "--yolo", folder / "ok", "--root", folder).exit_code == 0
    assert (folder / "ok/images/train/a.png").read_bytes() == (folder / "a.png").read_bytes()
