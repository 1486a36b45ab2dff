"""A COCO file comes back as it went in, but for what the user changed."""

import json
from copy import deepcopy
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as tools
from pycocotools.coco import COCO

import accounts
import blobsql
import paintings
from blobsql import Region, Source, UsageError
from blobsql.library.coco import mask_encoding
from blobsql.model.run_lengths import Runs
from blobsql.vision import segmentation
from coco_files import compressed, counted, exported, ingest, load

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZE = 120, 80
HEADER = {
    "info": {"description": "la cour", "year": 2021},
    "licenses": [{"id": 4, "name": "CC BY"}],
    "categories": [
        {"id": 18, "name": "dog", "supercategory": "animal"},
        {"id": 1, "name": "person", "keypoints": ["head", "foot"], "skeleton": [[1, 2]]},
        {"id": 17, "name": "cat", "supercategory": "animal"},
    ],
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in (1, 2):
        (folder / f"{seed}.png").write_bytes(paintings.png(seed, SIZE))
    return folder


@pytest.fixture
def content():
    """Two pictures, in each a dog with a polygon, and to its right a person with keypoints."""
    dog = {"category_id": 18, "bbox": [10, 20, 30, 40], "segmentation": [[10, 20, 40, 20, 25, 60]]}
    person = {"category_id": 1, "bbox": [60, 10, 30, 50], "keypoints": [70, 20, 2, 0, 0, 0]}
    size = {"width": 120, "height": 80, "license": 4}
    return deepcopy(HEADER) | {
        "images": [{"id": 100 * n, "file_name": f"{n}.png"} | size for n in (1, 2)],
        "annotations": [
            {"id": 10 * n + place, "image_id": 100 * n, "iscrowd": 0, "area": 600.5} | one
            for n in (1, 2)
            for place, one in enumerate([dog, person])
        ],
    }


def save_turned(path, orientation, seed=0):
    picture = Image.fromarray(paintings.paint(seed, SIZE))
    picture.getexif()[0x112] = orientation
    picture.save(path, exif=picture.getexif())


def upright(mask, orientation):
    picture = Image.fromarray(mask)
    picture.getexif()[0x112] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


def text(content):
    """Return JSON that tells 1 from 1.0 and from "1", but in which keys have no order."""
    return json.dumps(content, sort_keys=True, indent=0)


IDS = st.one_of(
    st.integers(-5, 5), st.integers(2**53, 2**70), st.text("ab7é'\\ ", min_size=2, max_size=4)
).filter(lambda x: not str(x).isdigit() or isinstance(x, int))
EXTRA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([0.25, 1.0, "7", "é\n"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner),
    max_leaves=3,
)


@st.composite
def pictures(draw):
    """Return an orientation, the size that is annotated, and annotations' fields."""
    orientation, scale = draw(st.integers(1, 8)), draw(st.sampled_from([1, 1, 0.5, 2]))
    width, height = (round(side * scale) for side in SIZE)
    if orientation > 4 and draw(st.booleans()):  # annotated as shown
        width, height = height, width
    annotations = []
    for kind in draw(st.lists(st.sampled_from(["box", "polygon", "text", "list"]), max_size=3)):
        x, y = (2 * draw(st.integers(0, side // 2 - 6)) for side in (width, height))
        across, down = (2 * draw(st.integers(4, x // 2)) for x in (width - x, height - y))
        mask = np.zeros((height, width), bool)
        mask[y : y + down, x : x + 4] = mask[y : y + 2, x : x + across] = True  # like a Γ
        right, bottom = x + across, y + down
        shapes = {
            "box": [],
            "polygon": [[x, y, right, y, right, y + 2, x + 4, y + 2, x + 4, bottom, x, bottom]],
            "text": compressed(mask),
            "list": counted(mask) | {"size": [height, width]},
        }
        annotations.append(
            {"category_id": draw(st.sampled_from([1, 18])), "bbox": [x, y, across, down]}
            | {"segmentation": shapes[kind], "area": int(mask.sum()), "extra": draw(EXTRA)}
            | {"keypoints": [x + 1, y + 7, 2, 0, 0, 0]}
        )
    return orientation, (width, height), annotations


def test_any_file_comes_back(db, folder):
    names = count()

    @settings(max_examples=25)
    @given(st.lists(pictures(), min_size=1, max_size=3), st.data())
    def check(drawn, data):
        ids = iter(data.draw(st.lists(IDS, min_size=12, max_size=12, unique=True)))
        (album := folder.with_name(name := f"set-{next(names)}")).mkdir()
        content, turns = HEADER | {"images": [], "annotations": []}, {}
        for n, (orientation, (width, height), annotations) in enumerate(drawn):
            save_turned(album / f"{n}.png", orientation, seed=n // 2)
            image = {"id": next(ids), "file_name": f"{n}.png", "width": width, "height": height}
            content["images"].append(image)
            content["annotations"] += [
                x | {"id": next(ids), "image_id": image["id"]} for x in annotations
            ]
            turns[image["id"]] = orientation if orientation > 4 and width > height else 1
        photos = db.collection(name)
        report = load(photos, album, content)
        assert (report.added, report.failed, report.dropped) == (len(drawn), [], [])
        assert text(exported(photos, album, verbatim=True)) == text(content)

        found = exported(photos, album)
        assert {x: found[x] for x in HEADER} == HEADER
        assert_upright(COCO(album.with_name("in.json")), COCO(album.with_name("out.json")), turns)

        if content["annotations"]:
            key = str(content["annotations"][0]["id"])
            blobs = (x for image in photos.images() for x in photos.image(image.id).blobs)
            photos.set_labels({x.id: "cat" for x in blobs if x.key == key})
            for before, verbatim in ((content, True), (found, False)):
                before["annotations"][0]["category_id"] = 17
                assert text(exported(photos, album, verbatim=verbatim)) == text(before)

    check()


def assert_upright(given, found, turns):
    """Compare each annotation with its pixels, drawn in the file's frame, turned and resized."""
    assert (found.anns.keys(), found.imgs.keys()) == (given.anns.keys(), given.imgs.keys())
    for key, old in given.anns.items():
        new, image = found.anns[key], old["image_id"]
        before, after = ((x.imgs[image]["width"], x.imgs[image]["height"]) for x in (given, found))
        assert sorted(after) == sorted(SIZE)
        if before == after:
            assert text(new) == text(old)

        def moved(left, top, width, height, mask=None, image=image, sizes=(before, after)):
            if mask is None:
                mask = np.zeros(sizes[0][::-1], np.uint8)
                mask[top : top + height, left : left + width] = 1
            return np.asarray(Image.fromarray(upright(mask, turns[image])).resize(sizes[1], 0))

        assert new["bbox"] == tools.toBbox(compressed(moved(*old["bbox"]))).tolist()
        x, y, *others = old["keypoints"]
        centre = np.argwhere(moved(x - 1, y - 1, 2, 2)).mean(axis=0)[::-1] + 0.5
        assert new["keypoints"] == [*centre, *others]
        assert type(new["segmentation"]) is type(old["segmentation"])
        if old["segmentation"]:
            mask = moved(0, 0, 0, 0, given.annToMask(old))
            assert (found.annToMask(new) == mask).all() and new["area"] == mask.sum()
        same = ("category_id", "image_id", "extra")
        assert [new[x] for x in same] == [old[x] for x in same]


def test_what_the_user_changed_is_changed(db, sql, folder, content):
    load(db, folder, content)
    sql("UPDATE blobsql.blobs SET label = 'wolf' WHERE key = '20'")
    sql("""UPDATE blobsql.blobs SET meta = meta || '{"iscrowd": 1}' WHERE key = '10'""")
    sql("DELETE FROM blobsql.blob WHERE key = '21'")
    sql("UPDATE blobsql.images SET meta = jsonb_set(meta, '{coco, license}', '5') WHERE id = 1")
    (folder / "2.png").rename(folder / "moved.png")
    assert db.ingest(folder).moved == 1
    content["categories"].append({"id": 19, "name": "wolf"})
    content["annotations"][2]["category_id"] = 19
    content["annotations"][0]["iscrowd"] = 1
    del content["annotations"][3]
    content["images"][0]["license"], content["images"][1]["file_name"] = 5, "moved.png"
    assert exported(db, folder) == content


def test_parts_of_a_collection_agree_on_categories(db, sql, folder, content):
    first, second = load(db, folder, content).ids
    sql("UPDATE blobsql.blobs SET label = 'wolf' WHERE key = '10'")
    sql("UPDATE blobsql.blobs SET label = 'fox' WHERE key = '20'")
    assert exported(db, folder, among=[first])["categories"][3:] == [{"id": 20, "name": "wolf"}]
    assert exported(db, folder, among=[second])["categories"][3:] == [{"id": 19, "name": "fox"}]


def test_a_renamed_category_keeps_its_id_unless_it_is_merged(db, folder, content):
    load(db, folder, content)
    content["categories"][0]["name"] = "hound"
    for person in content["annotations"][1::2]:
        person["category_id"] = 17
    assert exported(db, folder, names={"dog": "hound", "person": "cat"}) == content


def test_two_files_in_one_collection_are_merged(db, folder, content):
    first = content | {"images": content["images"][:1], "annotations": content["annotations"][:2]}
    second = {
        "images": [content["images"][1] | {"id": 100}],
        "annotations": [x | {"category_id": 18 - n} for n, x in enumerate(first["annotations"])],
        "categories": [{"id": 18, "name": "cow"}, {"id": 17, "name": "dog"}],
        "licenses": [{"id": 4, "name": "CC0"}],
    }
    load(db, folder, first)
    load(db, folder, second)
    exported(db, folder)
    found = COCO(folder.with_name("out.json"))
    assert [(x["id"], x["license"]) for x in found.imgs.values()] == [(100, 4), (101, 5)]
    assert found.dataset["licenses"][1] == {"id": 5, "name": "CC0"}
    assert [x["category_id"] for x in found.anns.values()] == [18, 1, 19, 18]
    assert found.cats[19]["name"] == "cow"


def test_annotations_follow_an_edit(db, folder, content):
    load(db, folder, content)
    ImageOps.mirror(Image.open(folder / "1.png")).save(folder / "1.png")
    assert db.ingest(folder).added == 1
    found = {x["id"]: x for x in exported(db, folder)["annotations"]}
    assert found[10]["segmentation"] == [pytest.approx([110, 20, 80, 20, 95, 60], abs=0.5)]
    assert found[11]["keypoints"] == pytest.approx([50, 20, 2, 0, 0, 0], abs=0.5)
    assert found[11]["bbox"] == pytest.approx([30, 10, 30, 50], abs=0.5)


@pytest.mark.parametrize("change", ["format 2", "header", "area"])
def test_regions_that_are_stored_are_not_described_again(
    db, sql, folder, content, monkeypatch, change
):
    load(db, folder, content)
    sql("UPDATE blobsql.blobs SET label = 'cat' WHERE key = '10'")
    if change == "format 2":  # It kept no record, and hashed the regions in another way.
        sql("UPDATE blobsql.picture SET (annotation_file, annotations) = (NULL, NULL)")
        sql("UPDATE blobsql.image SET regions = 1; UPDATE blobsql.source SET stamp = id")
        assert exported(db, folder)["info"] == {}
    elif change == "header":
        content["info"]["year"] = 2022
    else:
        content["annotations"][1]["area"] = 5
    before = sql("SELECT * FROM blobsql.blob ORDER BY id")
    monkeypatch.setattr(segmentation, "segment_decoded", None)
    assert load(db, folder, content).unchanged == 2
    assert sql("SELECT * FROM blobsql.blob ORDER BY id") == before
    content["annotations"][0]["category_id"] = 17
    assert exported(db, folder) == content
    db.remove([x.id for x in db.images()])
    assert sql("SELECT * FROM blobsql.annotation_file") == []


def test_a_tenant_sees_only_its_own_files(url, sql, folder, content):
    sql(
        """
        ALTER TABLE blobsql.image ADD tenant text DEFAULT current_setting('app.tenant', true),
            ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON blobsql.image USING (tenant = current_setting('app.tenant', true))
        """
    )
    files = {"ann": content, "bob": content | {"info": {"description": "secret"}}}
    with accounts.login(url, "IN ROLE blobsql_writer") as login, blobsql.connect(login) as app:
        for tenant, file in files.items():
            app.connection.execute(f"SET app.tenant = {tenant}")
            assert load(app, folder, file).added == 2
            assert exported(app, folder) == file
        app.set_labels({app.image("1.png").blobs[0].id: "secret"})
        app.connection.execute("SET app.tenant = ann")
        app.export(yolo=folder.with_name("set"))
        assert "secret" not in (folder.with_name("set") / "data.yaml").read_text()
        ((header,),) = app.connection.execute("SELECT header FROM blobsql.annotation_file")
        assert "secret" not in header


def test_what_a_search_found_has_plain_names(db, folder, cli):
    pixels = np.full((80, 120, 3), 128, np.uint8)
    pixels[20:60, :40], pixels[20:60, 80:] = (220, 20, 20), (20, 20, 220)
    red, blue = Region((0, 0.25, 1 / 3, 0.75)), Region((2 / 3, 0.25, 1, 0.75))
    sources = [Source(pixels, "both", regions=[red, blue]), Source(pixels, "one", regions=[red])]
    both, one = ingest(db, sources).ids
    db.save_example("fire_hydrant", db.image(one).blobs[0].id)
    query = "left_of(:fire_hydrant, sketch(color='blue'))"

    def names(content):
        categories = {x["id"]: x["name"] for x in content["categories"]}
        return {
            x["bbox"][0]: (n := x["category_id"], categories[n]) for x in content["annotations"]
        }

    expected = {0: (2, "fire hydrant"), 80: (1, "blue")}
    assert names(found := exported(db, folder, query, min_score=0.3)) == expected
    detected = {x["blob_id"] for x in db.detect(query, 0.3)}
    assert {x["blobsql"]["blob_id"] for x in found["annotations"]} == detected
    either = ":fire_hydrant OR sketch(color='blue')"
    assert names(exported(db, folder, either, among=[one], min_score=0.5)) == {0: expected[0]}
    everything = exported(db, folder, ":fire_hydrant", among=[both], all_blobs=True)
    assert names(everything) == {0: (1, "fire hydrant"), 80: (2, "unlabelled")}

    file = folder.with_name("named.json")
    cli("export", query, "--coco", file, "--name", ":fire_hydrant=hydrant", "--name", "blue=tub")
    assert names(json.loads(file.read_text())) == {0: (2, "hydrant"), 80: (1, "tub")}
    with pytest.raises(UsageError, match=r'nothing is called "blu".*"blue"'):
        db.export(query, coco=file, names={"blu": "tub"})


def test_masks_can_be_written_as_polygons(db, folder):
    mask = np.hypot(*(np.indices((80, 120)) - 40)) < 25
    mask[5:15, 100:] = True
    ingest(db, Source(folder / "1.png", regions=[Region(mask=mask, label="moon")]))
    (annotation,) = exported(db, folder, shape="polygon")["annotations"]
    drawn = COCO(folder.with_name("out.json")).annToMask(annotation)
    assert len(annotation["segmentation"]) == 2 and (drawn != mask).sum() < 0.02 * mask.sum()


def test_an_empty_mask_gives_no_polygon(db, folder, content):
    content["annotations"][0]["segmentation"] = compressed(np.zeros((80, 120), bool))
    load(db, folder, content)
    assert exported(db, folder, shape="polygon")["annotations"][0]["segmentation"] == []


@settings(max_examples=150)
@given(st.tuples(*[st.integers(1, 40)] * 4), st.sampled_from([0.03, 0.5, 0.97]), st.integers(0, 99))
def test_a_mask_is_encoded_as_if_it_were_drawn(sides, density, seed):
    mask, size = np.random.default_rng(seed).random(sides[:2]) < density, sides[2:]
    mask.flat[seed % mask.size] = True
    pairs = zip(mask.shape, size[::-1], strict=True)
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in pairs)
    drawn, found = mask[np.ix_(rows, columns)], mask_encoding.encode(Runs.of(mask), size)
    assert found == compressed(drawn) if drawn.any() else tools.decode(found).sum() == 1
