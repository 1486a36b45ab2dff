"""COCO files in, as labelling tools write them, and COCO files and crops out."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as tools
from pycocotools.coco import COCO

import blobsql
import coco_files
import paintings
from blobsql import Region, Source, UsageError
from blobsql.library.coco import json_stream
from blobsql.library.coco.picture_paths import UNLISTED
from coco_files import compressed, counted
from project import ROOT, blocks, run

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZE = WIDTH, HEIGHT = 600, 400
Y, X = np.indices((HEIGHT, WIDTH))
RING = abs(np.hypot(X - 300, Y - 200) - 30) < 3
STRIPE = (X >= 590) | (Y < 2)
TRIANGLES = [[10.5, 20.25, 90, 30, 40, 99.5], [500, 300, 610, 300, 550, 405]]
CATEGORIES = [{"id": 7, "name": "cow"}, {"id": 9, "name": "brebis égarée"}]


def annotation(key, **fields):
    return {"id": key, "image_id": 1, "category_id": 7, "bbox": [10, 20, 30.5, 40]} | fields


def image(key, name, **fields):
    return {"id": key, "file_name": name, "width": WIDTH, "height": HEIGHT} | fields


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    return folder


@pytest.fixture
def load(db, folder):
    """Ingest a COCO file, after painting any of `files` that is absent."""

    def call(images, annotations, files=("a.png",), encoding="utf-8", header=None, **options):
        for seed, name in enumerate(files):
            if not (folder / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(paintings.png(seed, SIZE))
        content = {"annotations": annotations, "images": images, "categories": CATEGORIES}
        return coco_files.load(db, folder, content | (header or {}), encoding, **options)

    return call


@pytest.fixture
def exported(db, tmp_path):
    def call(*query, **options):
        db.export(*query, coco=tmp_path / "out.json", **options)
        return COCO(tmp_path / "out.json")

    return call


def test_every_kind_of_annotation_comes_back(load, exported, cli, folder, tmp_path, sql):
    annotations = [
        annotation(11, segmentation=[], attributes={"occluded": True}),
        annotation(12, segmentation=TRIANGLES, bbox=[10.5, 20.25, 589.5, 379.75], category_id=9),
        annotation(13, segmentation=compressed(RING), bbox=[268, 168, 65, 65]),
        annotation(14, segmentation=counted(STRIPE), bbox=[0, 0, 600, 400], iscrowd=1),
    ]
    assert load([image(1, "a.png", license=3)], annotations).added == 1
    assert exported().dataset == json.loads((tmp_path / "in.json").read_text())

    again = cli("ingest", folder, "--coco", tmp_path / "out.json", "-c", "again", "--jobs", 1)
    assert again.exit_code == 0
    rows = sql("SELECT count(*) FROM blobsql.blob GROUP BY label, key, mask, x_min, y_max")
    assert rows == [(2,)] * 4


def test_a_corrected_annotation_keeps_its_blob(load, sql):
    load([image(1, "a.png")], [annotation(1), annotation(2), annotation(3)])
    before = dict(sql("SELECT key, id FROM blobsql.blobs"))
    assert load([image(1, "a.png")], [annotation(1), annotation(2), annotation(3)]).unchanged == 1
    changed = [annotation(2, bbox=[0, 0, 300, 400], category_id=9), annotation(3), annotation(4)]
    assert load([image(1, "a.png")], changed).unchanged == 0
    rows = sql("SELECT key, id, label, x_max FROM blobsql.blobs ORDER BY key")
    assert [row[0] for row in rows] == ["2", "3", "4"]
    assert rows[0] == ("2", before["2"], "brebis égarée", 0.5)
    assert rows[1][1] == before["3"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_paths_ids_and_fields_as_tools_write_them(load, db, encoding):
    names = {
        "images\\train\\Cafe\u0301.PNG": "train/café.png",
        "/label-studio/data/upload/3/0a1b2c3d-b.png": "b.png",
        "/data/local-files/?d=shoot/c%20d.png": "c d.png",
        "https://example.org/set/e.png?signature=1": "deep/er/e.png",
        "../../f.png": "f.png",
        "D:\\set\\val\\1.png": "val/1.png",
        "D:\\set\\test\\1.png": "test/1.png",
    }
    images = [image(str(n), name) for n, name in enumerate(names)]
    images[1] |= {"width": None, "height": None}
    images[2] |= {"width": "1200", "height": 800.0}
    annotations = [
        {"image_id": 0, "category_id": "9", "bbox": ["60", "40", "240", "160"]},
        {"image_id": 1.0, "category_id": 7, "bbox": [300, 200, -240, -160], "segmentation": None},
        {"image_id": "2", "category_id": 8, "bbox": [120, 80, 480, 320], "area": float("nan")},
        {"image_id": 3, "bbox": [], "segmentation": [60, 40, 300, 40, 300, 200, 60, 200]},
        {"image_id": 4, "category_id": 7, "segmentation": [[60, 40, 300, 200]]},
    ]
    report = load(images, annotations, [*names.values(), "unlisted.png"], encoding)
    assert (report.failed, report.skipped) == ([], {UNLISTED: 1})
    stored = [db.image(x) for x in report.ids if x]
    assert all(x.path.endswith(name) for x, name in zip(stored, names.values(), strict=True))
    blobs = [blob for x in stored for blob in x.blobs]
    assert [blob.label for blob in blobs] == ["brebis égarée", "cow", "8", None, "cow"]
    assert np.array([blob.box for blob in blobs]) == pytest.approx(
        np.array([(0.1, 0.1, 0.5, 0.5)] * 5)
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("as_stored", [True, False])
def test_a_turned_photo_may_be_annotated_as_stored_or_as_shown(
    load, exported, db, folder, tmp_path, orientation, as_stored
):
    red = (X >= 60) & (X < 200) & (Y >= 40) & (Y < 100)
    stored = Image.fromarray(np.where(red[..., None], (255, 0, 0), (0, 0, 255)).astype(np.uint8))
    stored.getexif()[0x112] = orientation
    stored.save(folder / "a.png", exif=stored.getexif())
    shown = np.asarray(ImageOps.exif_transpose(Image.open(folder / "a.png")))[..., 0] > 0
    mask = compressed(red if as_stored else shown)
    size = dict(zip(("height", "width"), mask["size"], strict=True))
    annotations = [annotation(1, bbox=tools.toBbox(mask).tolist(), segmentation=mask)]
    assert not load([image(1, "a.png", **size)], annotations).failed
    (found,) = exported(crops=tmp_path / "crops").anns.values()
    assert found["segmentation"] == compressed(shown)
    assert found["bbox"] == tools.toBbox(compressed(shown)).tolist()
    (crop,) = (np.asarray(Image.open(x)) for x in tmp_path.glob("crops/cow/*"))
    assert crop.shape == (140, 60, 3) and crop[..., 0].min() > 250


@pytest.mark.parametrize("signed", [True, False])
def test_label_studio_gives_the_stored_size_but_boxes_as_shown(load, exported, folder, signed):
    stored = Image.fromarray(paintings.paint(0, SIZE))
    stored.getexif()[0x112] = 6
    stored.save(folder / "a.png", exif=stored.getexif())
    # Without its name in the file, only a box that overflows the stored size tells.
    box = [50, 20, 40, 40] if signed else [50, 520, 40, 40]
    stretched = [[60, 40, 300, 40, 300, 200]]  # its polygons are shares of the stored size
    polygon = annotation(2, segmentation=stretched, bbox=[60, 40, 240, 160])
    header = {"info": {"contributor": "Label Studio" if signed else ""}}
    load([image(1, "a.png")], [annotation(1, bbox=box), *[polygon] * signed], header=header)
    found = exported()
    assert found.anns[1]["bbox"] == box
    assert found.imgs[1] == image(1, "a.png", width=400, height=600)
    assert not signed or found.anns[2]["segmentation"] == [[40, 60, 200, 60, 200, 300]]


def test_turned_boxes_keypoints_alone_and_numbers_as_text(load, exported, db):
    turned = annotation(1, bbox=[250, 190, 100, 20], attributes={"rotation": 90.0})
    points = {
        "id": 2,
        "image_id": 1,
        "category_id": 7,
        "keypoints": [60, 40, 2, 0, 0, 0, 90, 80, 1],
    }
    text = annotation("3", image_id="1", bbox=["1.5", "2", "30", "40"], iscrowd="0", area="1e3")
    assert not load([image(1, "a.png")], [turned, points, text]).dropped
    boxes = {x.key: x.box_in(*SIZE) for x in db.image("a.png").blobs}
    assert boxes["1"] == pytest.approx((290, 150, 310, 250), abs=0.01)
    assert boxes["2"] == pytest.approx((60, 40, 90, 80), abs=0.01)
    assert exported().dataset["annotations"] == [
        turned,
        points | {"bbox": [60, 40, 30, 40], "area": 1200},
        annotation(3, bbox=[1.5, 2, 30, 40], iscrowd=0, area=1000),
    ]


def test_ids_may_repeat_and_a_picture_may_be_listed_for_each_annotator(load, exported, sql):
    images = [image(1, "a.png"), image(2, "a.png", annotator="bo"), image(3, "b.png")]
    annotations = [
        annotation(1, image_id=x, bbox=[n, n, 30, 40]) for n, x in enumerate([1, 1, 2, 3])
    ]
    report = load(images, annotations, ["a.png", "b.png"])
    assert (report.added, report.failed, report.dropped) == (2, [], [])
    assert sql("SELECT count(*) FROM blobsql.blobs") == [(4,)]
    found = exported()
    assert found.dataset["images"] == images and len(found.anns) == 4
    assert [x | {"id": 1} for x in found.dataset["annotations"]] == annotations
    assert exported(verbatim=True).dataset["annotations"] == annotations


def test_a_faulty_annotation_is_named_and_its_neighbours_stay(load, exported, sql):
    short = compressed(RING) | {"counts": compressed(RING[:, :400])["counts"]}
    wrong = [
        ("has no box, segmentation or keypoints", {"bbox": []}),
        ("is a placeholder", {"bbox": [None] * 4}),
        ("is a placeholder", {"bbox": [float("nan")] * 4}),
        ("is a placeholder", {"bbox": [0, 0, 0, 0], "keypoints": [0, 0, 0]}),
        ("is a placeholder", {"bbox": [-1, -1, -1, -1]}),
        ("probably in 0..1", {"bbox": [0.1, 0.2, 0.3, 0.4]}),
        ("outside the picture", {"bbox": [700, 0, 10, 10]}),
        ("is not four numbers", {"bbox": [1, 2, 3]}),
        ("is not four numbers", {"bbox": [1, 2, 3, float("inf")]}),
        ("malformed", {"segmentation": [[1, 2, 3]]}),
        ("polygon is far outside", {"segmentation": [[0, 0, 1e12, 0, 5, 5]]}),
        ("add up to 600×400", {"segmentation": short}),
        ("counts don't add up", {"segmentation": {"size": [400, 600], "counts": [5, 5]}}),
        ("mask of 400×600 doesn't fit", {"segmentation": compressed(RING.T)}),
    ]
    good = [annotation(100), annotation(101, bbox=[5, 5, 0, 0])]
    bad = [annotation(n, **fields) for n, (_, fields) in enumerate(wrong)]
    report = load([image(1, "a.png")], [good[0], *bad, good[1]])
    assert (report.added, report.failed) == (1, [])
    for n, (dropped, (message, _)) in enumerate(zip(report.dropped, wrong, strict=True)):
        assert dropped.reason.startswith(f'annotation "{n}": ') and message in dropped.reason
    assert sql("SELECT key FROM blobsql.blobs ORDER BY key") == [("100",), ("101",)]
    assert exported().dataset["annotations"] == good
    assert len(exported(verbatim=True).anns) == len(good + bad)


def test_a_picture_that_cant_be_placed_is_named(load, tmp_path):
    (tmp_path / "outside.png").write_bytes(paintings.png(99, SIZE))
    images = [image(20, "absent.png"), image(21, "../outside.png"), image(22, "twin.png")]
    images += [image(23, "a.png", width=400, height=600), image(24, "b.png"), image(24, "c.png")]
    annotations = [annotation(30, image_id=404), annotation(31, image_id=24)]
    report = load(images, annotations, ["a.png", "b.png", "c.png", "x/twin.png", "y/twin.png"])
    expected = ["no such file", "no such file", "2 files could be", "400×600, which doesn't"]
    expected += ["another picture has its id"] * 2 + ["no image has the id 404"]
    for failure, message in zip(report.failed, expected, strict=True):
        assert message in failure.reason
    assert report.added == 0 and report.failed[0].path.endswith("absent.png")


def test_a_dask_cluster_reads_annotations_as_a_worker_here_does(load, db, folder, tmp_path, sql):
    distributed = pytest.importorskip("distributed")
    load([image(1, "a.png")], [annotation(1, segmentation=TRIANGLES), annotation(2)])
    sources = [*blobsql.from_coco(folder, tmp_path / "in.json")]
    sources.append(Source(paintings.png(1), regions=[Region(mask=RING, key="ring")]))
    local = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(protocol="tcp", **local) as client:
        assert db.ingest(sources, collection="far", executor=client).added == 2
    rows = sql("SELECT key, count(*) FROM blobsql.blob GROUP BY key, mask, color ORDER BY key")
    assert rows == [("1", 2), ("2", 2), ("ring", 1)]


def test_embeddings_come_in_annotations(load, db):
    annotations = [
        annotation(1, embedding=[3, -4]),
        annotation(2, image_id=2, embedding=[1, float("nan")]),
    ]
    own = {"recipe": "own", "options": {"dimensions": 2}}
    report = load([image(1, "a.png"), image(2, "b.png")], annotations, ["a.png", "b.png"], **own)
    assert [dropped.reason for dropped in report.dropped] == [
        'annotation "2": its embedding holds NaN or infinity'
    ]
    assert db.embeddings().vectors[0] == pytest.approx([0.6, -0.8], abs=0.005)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expecting {"),
        ('[{"image_id": 1, "score": 0.9}]', "a detector's results list"),
        ('[{"id": 1, "data": {}}]', "a Label Studio JSON export"),
        ('{"images": [{}], "annotations": [{"segments_info": []}]}', "a COCO panoptic file"),
        ('{"images": [{}], "annotations": [{"caption": "A cow."}]}', "a COCO captions file"),
        ('{"images": [{}], "annotations": [{"bbox": [0.1, 0.2, 0.5, 1]}]}', "probably in 0..1"),
        ('{"shapes": []}', "a LabelMe file"),
        ('{"annotations": []}', 'lists no "images"'),
        ('{"images": [\n{"id": 1},\n{"id": 2', "in line 3"),
        ('{"images": [1]}', 'has "1" among its images'),
        ('{"images": [{}]} {}', "expecting the end"),
        ('{"images": [' + "[" * 100_000, "recursion"),
    ],
    ids=range(12),
)
def test_another_kind_of_file_is_refused(folder, tmp_path, text, message):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        list(blobsql.from_coco(folder, tmp_path / "in.json"))


@pytest.mark.parametrize("chunk", range(1, 12))
def test_a_file_reads_the_same_in_pieces_of_any_size(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    content = {"v": 1.5e-10, "a": [12345, 1e300, {"b": ["]", 2.5]}, "é\\"], "none": [], "c": [[]]}
    (tmp_path / "in.json").write_text(json.dumps(content, indent=chunk % 3 or None))
    members = json_stream.members(tmp_path / "in.json", ["a", "none", "c"])
    found = [(name, json.loads(text)) for name, _, text in members]
    assert found == [("v", 1.5e-10), *(("a", x) for x in content["a"]), ("c", [])]


def test_an_export_holds_every_blob_that_matched(load, exported):
    annotations = [annotation(n, image_id=n // 10) for n in (10, 11, 20)]
    annotations += [annotation(n, image_id=n // 10, category_id=9) for n in (21, 30)]
    files = ["1.png", "2.png", "3.png"]
    load([image(n, f"{n}.png") for n in (1, 2, 3)], annotations, files)
    assert set(exported("label('cow')").anns) == {10, 11, 20}
    assert set(exported("label('cow')").imgs) == {1, 2}
    assert set(exported("label('cow')", all_blobs=True).anns) == {10, 11, 20, 21}
    alone = "label('cow') AND NOT label('brebis égarée')"
    assert set(exported(alone, min_score=0.5).anns) == {10, 11}
    assert set(exported("label('cow')", 1).imgs) == {1}


def test_a_segmenters_blobs_are_exported_in_the_originals_pixels(db, exported, folder):
    halves = np.where((X < 200)[..., None], (200, 30, 30), (30, 30, 200)).astype(np.uint8)
    Image.fromarray(halves).save(folder / "a.png")
    db.ingest(folder)
    found = exported("sketch(color='red')")
    (red,) = found.anns.values()
    assert found.cats[red["category_id"]]["name"] == "red"
    assert (found.annToMask(red) == (X < 200)).mean() > 0.99


def test_export_says_when_it_takes_images_that_may_not_match(db, cli, tmp_path):
    db.ingest([paintings.png(seed) for seed in range(2)])
    command = ["export", "b1", "and", "b2", "--coco", tmp_path / "out.json"]
    assert "however low they score" in cli(*command).stderr
    for limit in (["--min-score", "1"], ["-k", "1"]):
        result = cli(*command, *limit)
        assert result.stdout.startswith("1 image, ") and "however" not in result.stderr


def test_crops_come_only_from_the_file_that_was_ingested(db, cli, folder, tmp_path):
    regions = [Region((0.25, 0.5, 0.75, 1), label="../../up", key="left")]
    for seed in range(3):
        (folder / f"{seed}.png").write_bytes(paintings.png(seed, SIZE))
    db.ingest([Source(x, regions=regions) for x in [*sorted(folder.iterdir()), paintings.png(3)]])
    (folder / "1.png").write_bytes(paintings.png(4, SIZE))
    (folder / "2.png").unlink()
    result = cli("export", "--crops", folder / "crops", "--coco", tmp_path / "out.json")
    assert (result.exit_code, result.stdout) == (1, "4 images, 4 blobs, 1 crop\n")
    assert all(x in result.stderr for x in ("has changed", "no such file", "no file to crop"))
    (crop,) = folder.glob("crops/*/*")
    original = paintings.paint(0, SIZE)[200:, 150:450]
    assert abs(np.asarray(Image.open(crop), float) - original).mean() < 4
    annotations = COCO(tmp_path / "out.json").anns.values()
    assert [x["blobsql"]["key"] for x in annotations] == ["left"] * 4
    assert db.ingest(folder / "crops").added == 0


def test_the_example_cleans_a_labelled_set(url, folder, tmp_path):
    colors, annotations = {7: (150, 90, 40), 9: (240, 240, 230)}, []
    for n in range(8):
        pixels = np.random.default_rng(n).integers(90, 110, (HEIGHT, WIDTH, 3), np.uint8)
        for place, kind in enumerate((7, 7 if n < 3 else 9, 9)):
            pixels[100:200, 200 * place : 200 * place + 150] = colors[kind]
            box = [200 * place, 100, 150, 100]
            annotations.append(annotation(3 * n + place, image_id=n, category_id=kind, bbox=box))
        Image.fromarray(pixels).save(folder / f"{n}.png")
    truth = {x["id"]: "cow" if x["category_id"] == 7 else "brebis égarée" for x in annotations}
    annotations[6]["category_id"], annotations[5]["category_id"] = 9, None
    content = {"annotations": annotations, "categories": CATEGORIES}
    content["images"] = [image(n, f"{n}.png") for n in range(8)]
    (tmp_path / "in.json").write_text(json.dumps(content))

    example = ROOT / "examples/labelled_set.py"
    output = run(url, example, folder, tmp_path / "in.json", tmp_path / "out", "blobworld", 6)
    assert output.splitlines() == [
        "annotation 6: brebis égarée looks like cow",
        "5 photos have more than one brebis égarée",
        "3 photos have more than one cow",
        "wrote 24 annotations and 24 crops",
    ]
    found = COCO(tmp_path / "out/cleaned.json")
    assert {key: found.cats[x["category_id"]]["name"] for key, x in found.anns.items()} == truth


def test_the_manuals_examples_run(url, sql, folder, monkeypatch):
    monkeypatch.chdir(paintings.write(folder, range(2)).parent)
    output = run(url, "-", script="".join(blocks("docs/regions.md", "python")))
    assert output.count("score=1.0") >= 1 and output.count("0.png") >= 2
    for statement in blocks("docs/regions.md", "sql"):
        sql(statement)
