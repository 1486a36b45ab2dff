"""Metadata stays with its photo through moves, edits and removal; unplugged disks lose nothing."""

import io
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import paintings
from blobsql import Source
from blobsql.library import missing_files, pipeline


@pytest.fixture
def folder(tmp_path):
    return paintings.write(tmp_path / "library", [])


@pytest.fixture
def put(folder):
    """Write a picture, with a modification time of its own."""
    clock = iter(range(10**9, 2 * 10**9))

    def write(name, seed, taken=None, darker=False):
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        exif, data = Image.Exif(), io.BytesIO()
        if taken:
            exif.get_ifd(0x8769)[0x9003] = taken
        pixels = paintings.paint(seed, (24, 16))
        Image.fromarray(pixels // 4 * 3 if darker else pixels).save(
            data, "PNG", exif=exif.tobytes()
        )
        file.write_bytes(data.getvalue())
        os.utime(file, (now := next(clock), now))

    return write


@pytest.fixture
def scan(db, sql, folder):
    """Ingest the folder, and return each file's metadata, but for its date."""

    def run():
        assert not db.ingest(folder).failed
        rows = sql(
            """
            SELECT s.path, i.meta - 'taken' FROM blobsql.sources s
            JOIN blobsql.images i ON id = image_id
            """
        )
        return {str(Path(path).relative_to(folder)): meta for path, meta in rows}

    return run


@pytest.mark.parametrize("at_once", [4096, 2])
def test_a_photo_that_takes_a_filed_ones_name_inherits_nothing(
    db, folder, put, scan, monkeypatch, at_once
):
    monkeypatch.setattr(pipeline, "_GROUP_ITEMS", at_once)  # so that they come in different batches
    for seed, name in enumerate(["a.png", "b.png", "c.png"]):
        put(name, seed)
    scan()
    db.attach({"a.png": {"public": True}})
    image = db.image_id("a.png")
    (folder / "z").mkdir()
    (folder / "a.png").rename(folder / "z/filed.png")
    put("a.png", 9)
    assert scan() == {"a.png": {}, "b.png": {}, "c.png": {}, "z/filed.png": {"public": True}}
    assert db.image_id("filed.png") == image


def test_a_photo_taken_at_another_time_is_no_edit_but_a_corrected_date_is(db, folder, put, scan):
    put("a.png", 0, "2020:01:01 10:00:00")
    scan()
    db.attach({"a.png": {"public": True}})
    put("a.png", 0, "2020:01:01 10:00:00", darker=True)
    assert scan() == {"a.png": {"public": True}}
    put("a.png", 0, "2020:01:01 11:00:00", darker=True)
    assert scan() == {"a.png": {"public": True}}
    put("a.png", 0, "2020:01:01 11:00:01")  # the next shot of a burst
    assert scan() == {"a.png": {}}


def test_an_unrelated_photo_without_a_date_inherits_nothing(db, put, scan):
    put("a.png", 0)
    scan()
    db.attach({"a.png": {"public": True}})
    put("a.png", 1)
    assert scan() == {"a.png": {}}
    db.attach({"a.png": {"other": 1}})
    put("a.png", 0)
    assert scan() == {"a.png": {"public": True}}


def test_renumbered_files_keep_their_own_metadata(db, folder, put, scan, monkeypatch):
    monkeypatch.setattr(pipeline, "_GROUP_ITEMS", 2)
    for number in range(5):
        put(f"{number}.png", number)
    scan()
    db.attach({f"{n}.png": {"n": n, f"only {n}": 1} for n in range(5)})
    for number in reversed(range(5)):
        (folder / f"{number}.png").rename(folder / f"{number + 1}.png")
    put("0.png", 9)
    moved = {f"{n + 1}.png": {"n": n, f"only {n}": 1} for n in range(5)}
    assert scan() == moved | {"0.png": {}}


@pytest.mark.parametrize("own", [{}, {"caption": "another"}])
def test_an_export_renamed_over_its_original_takes_its_metadata_unless_it_has_some(
    db, folder, put, scan, sql, own
):
    put("a.png", 0)
    put("export.png", 0, darker=True)
    scan()
    db.attach({"a.png": {"caption": "mine", "public": True}, "export.png": own})
    export = db.image_id("export.png")
    (folder / "export.png").rename(folder / "a.png")
    assert scan() == {"a.png": own or {"caption": "mine", "public": True}}
    assert db.image_id("a.png") == export
    db.remove("a.png")
    assert sql("TABLE blobsql.image") == []


def test_undoing_an_edit_keeps_the_corrections_made_since(db, put, scan, sql):
    put("a.png", 0)
    scan()
    db.attach({"a.png": {"caption": "wrong", "public": True}})
    first = db.image_id("a.png")
    put("a.png", 0, darker=True)
    scan()
    sql("""UPDATE blobsql.images SET meta = '{"caption": "right", "n": 1.00000000000000000001}'""")
    put("a.png", 0)
    assert scan() == {"a.png": {"caption": "right", "n": 1}}
    assert sql("SELECT id, meta ->> 'n' FROM blobsql.images") == [(first, "1.00000000000000000001")]


def test_a_key_that_gets_anothers_photo_brings_its_metadata_to_itself_alone(db, sql):
    db.ingest({"a": paintings.png(0), "b": paintings.png(1)})
    db.attach({"a": {"caption": "A"}})
    db.ingest({"a": paintings.png(1)})
    assert sql("SELECT key, meta FROM blobsql.images ORDER BY 1") == [
        ("a", {"caption": "A"}),
        ("b", {}),
    ]


def test_keys_share_an_image_until_their_metadata_differs(db, sql):
    photo = paintings.png(0)
    assert len(set(db.ingest([Source(photo, key, {"n": 0}) for key in "abc"]).ids)) == 1
    db.attach({"b": {"n": 1}})
    db.ingest(Source(photo, "c", {"n": 2}))
    rows = sql("SELECT key, meta -> 'n' FROM blobsql.images ORDER BY 1")
    assert rows == [("a", 0), ("b", 1), ("c", 2)]
    assert [row.score for row in db.query("like(b1)")] == pytest.approx([1, 1, 1])


def test_a_key_keeps_what_was_attached_by_id_when_another_parts_from_it(db, sql):
    (image,) = db.ingest({"a": paintings.png(0)}).ids
    db.attach({image: {"n": 0}})
    assert db.ingest(Source(paintings.png(0), "b", {"n": 0})).ids == [image]
    db.attach({"b": {"n": 1}})
    assert sql("SELECT key, meta -> 'n' FROM blobsql.images ORDER BY 1") == [("a", 0), ("b", 1)]


def test_touching_a_file_does_not_undo_a_correction(db, folder, put, sql):
    put("a.png", 0)
    db.ingest(Source(folder, meta={"album": "old"}))
    db.attach({"a.png": {"album": "new"}})
    put("a.png", 0)
    db.ingest(Source(folder, meta={"album": "old"}))
    assert sql("SELECT meta FROM blobsql.images") == [({"album": "new"},)]


@pytest.mark.parametrize("how", ["name", "id", "missing"])
def test_removal_takes_a_files_earlier_versions_and_no_others(db, folder, put, scan, sql, how):
    for seed in range(3):
        put("a.png", seed)
        put("b.png", 10 + seed)
        scan()
    (folder / "a.png").rename(folder / "renamed.png")
    scan()
    (folder / "renamed.png").unlink()
    given = {"name": "renamed.png", "id": db.image_id("renamed.png"), "missing": ()}[how]
    gone = db.remove(given, missing=how == "missing")
    assert len(gone) == 3
    assert sql("SELECT path, count(*) FROM blobsql.image GROUP BY 1") == [(f"{folder}/b.png", 3)]


@pytest.mark.parametrize("mount_point_stays", [True, False])
def test_an_unplugged_disk_is_emptied_only_by_force(db, cli, tmp_path, mount_point_stays):
    disk, home = paintings.write(tmp_path / "disk", [0, 1]), paintings.write(tmp_path / "h", [2, 3])
    db.ingest([disk, home])
    disk.rename(tmp_path / "away")
    if mount_point_stays:
        paintings.write(disk, []).joinpath(".DS_Store").touch()
    (home / "2.png").unlink()

    gone = db.remove(missing=True)
    assert [x.path for x in gone] == [f"{home}/2.png"] and gone.unplugged == {str(disk): 2}
    said = cli("remove", "--missing").stderr
    assert "Kept 2 absent files" in said and "--force" in said and len(db.images()) == 3
    cli("remove", "--missing", "--force")
    assert [x.path for x in db.images()] == [f"{home}/3.png"]


def test_a_disk_inside_a_library_is_told_from_a_deleted_album(db, tmp_path, monkeypatch):
    root = paintings.write(tmp_path / "root", [0])
    for seed, name in enumerate(["root/album", "root/mounted/inner", "elsewhere"], 1):
        paintings.write(tmp_path / name, [seed])
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setattr(
        missing_files.os.path, "ismount", lambda path: path == str(root / "mounted")
    )
    db.ingest(root)
    for name in ("root/album", "root/mounted/inner", "elsewhere"):
        shutil.rmtree(tmp_path / name)
    gone = db.remove(missing=True)
    assert [x.path for x in gone] == [f"{root}/album/1.png"]
    assert gone.unplugged == {f"{root}/linked": 1, f"{root}/mounted": 1}


def test_removal_takes_other_spellings_of_a_path_but_not_of_a_key(db, put, scan):
    put("Cafe\u0301.png", 0)
    scan()
    db.ingest({"aB3": paintings.png(1)})
    for name in ("ab3", "/unplugged/café.png"):
        with pytest.raises(ValueError, match="no image is called"):
            db.remove(name)
    assert len(db.remove("library\\café.PNG")) == 1
