"""Ingesting someone's folders: odd names, links, moves, copies, edits and removal."""

import json
import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from PIL import Image

import blobsql
import paintings
from blobsql import Source, paths
from blobsql.client.results import Report
from blobsql.library.pipeline import Settings

NOBODY = 65534


class Watched(ThreadPoolExecutor):
    """Workers that count the pictures that they are given to segment."""

    pictures = 0

    def submit(self, job, items):
        self.pictures += len(items)
        return super().submit(job, items)


@pytest.fixture
def ingest(db):
    """Ingest, and return the numbers added, unchanged, moved, failed and segmented."""

    def run(pictures):
        with Watched(1) as workers:
            report = db.ingest(pictures, executor=workers, jobs=1)
        return report.added, report.unchanged, report.moved, len(report.failed), workers.pictures

    return run


def test_any_name_is_stored_and_leads_back_to_its_file(db, sql, cli, tmp_path):
    names = [b"two words", "café 猫".encode(), b"new\nline", b"latin\xe9", b"%s'\"\\$1", b"\x1b[2J"]
    files = [os.fsencode(tmp_path) + b"/" + name + b".PNG" for name in names]
    for seed, file in enumerate(files):
        Path(os.fsdecode(file)).write_bytes(paintings.png(seed))

    assert db.ingest(tmp_path).added == db.ingest(tmp_path).unchanged == len(names)
    assert {paths.from_text(x) for (x,) in sql("SELECT path FROM blobsql.images")} == set(files)
    assert db.remove(missing=True) == []
    listing = cli("remove", "--dry-run", *map(os.fsdecode, files)).stdout
    assert len(listing.splitlines()) == len(names) and "\x1b" not in listing


def test_links_are_followed_without_loops(db, tmp_path):
    root = paintings.write(tmp_path / "root", [0])
    (root / "album").symlink_to(paintings.write(tmp_path / "elsewhere", [1]))
    (root / "album/back").symlink_to(root)
    (root / "self").symlink_to("self")
    (root / "linked.png").symlink_to(paintings.write(tmp_path / "third", [2]) / "2.png")
    (root / "broken.png").symlink_to("nowhere")

    report = db.ingest(root)
    assert report.added == 3 and report.unchanged == 0
    assert report.failed == [(str(root / "broken.png"), "no such file or directory")]


def test_an_unreadable_folder_is_reported_and_hides_nothing_else(db):
    with TemporaryDirectory(dir="/tmp") as name:
        root = Path(name).resolve()
        root.chmod(0o755)
        for seed, folder in enumerate(["a", "closed", "listed/inner", "z"]):
            paintings.write(root / folder, [seed])
        db.ingest(root / "a")  # imports all that an ingest needs
        (root / "closed").chmod(0)
        (root / "listed").chmod(0o444)
        user = os.geteuid()
        os.seteuid(user or NOBODY)  # root reads anything
        try:
            report = db.ingest(root)
        finally:
            os.seteuid(user)
    assert (report.added, report.unchanged) == (1, 1)
    closed = [str(root / "closed"), str(root / "listed/inner")]
    assert report.failed == [(path, "permission denied") for path in closed]


def test_sidecars_and_hidden_files_are_passed_over(db, tmp_path):
    passed = "._a.png .cache/a.png @eaDir/a.png a.png.xmp a.THM a.png~ a.jpg_original"
    for name in ["a.png", "no ending", *passed.split()]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(paintings.png(0))
    (tmp_path / "film.mov").write_bytes(bytes(100))
    os.mkfifo(tmp_path / "pipe.png")

    assert [Path(key).name for key in db.ingest(tmp_path).keys] == ["a.png", "no ending"]


def test_a_moved_file_keeps_its_ids_and_metadata(db, sql, ingest, photos):
    ingest(photos)
    db.attach({"0.png": {"title": "mine"}})
    state = "SELECT b.id, i.meta FROM blobsql.blobs b JOIN blobsql.images i ON i.id = image_id"
    before = sorted(sql(state), key=str)
    album = photos.rename(photos.with_name("album"))
    (album / "0.png").rename(album / "renamed.png")

    assert ingest(album) == (0, 0, 6, 0, 0)
    assert sorted(sql(state), key=str) == before
    for view in ("images", "sources"):
        stored = sql(f"SELECT path FROM blobsql.{view}")
        assert sorted(Path(path) for (path,) in stored) == sorted(album.iterdir())


def test_two_files_may_swap_names(db, ingest, photos):
    first, second, *_ = db.ingest(photos).ids
    (photos / "0.png").rename(photos / "aside")
    (photos / "1.png").rename(photos / "0.png")
    (photos / "aside").rename(photos / "1.png")

    assert ingest(photos) == (0, 4, 2, 0, 0)
    assert [db.image(x).path for x in (second, first)] == [f"{photos}/{n}.png" for n in (0, 1)]


def test_copies_are_one_image_segmented_once(db, sql, ingest, photos):
    shutil.copytree(photos, photos / "backup")
    assert ingest(photos) == (6, 6, 0, 0, 6)
    shutil.copy(photos / "0.png", photos / "again.png")
    assert ingest(photos) == (0, 13, 0, 0, 0)
    assert sql("SELECT count(*), count(DISTINCT image_id) FROM blobsql.sources") == [(13, 6)]


def test_a_move_is_found_among_many_copies(sql, ingest, photos):
    for number in range(200):
        shutil.copy(photos / "0.png", photos / f"copy{number}.png")
    ingest(photos)
    (photos / "sub").mkdir()
    (photos / "copy150.png").rename(photos / "sub/copy150.png")
    assert ingest(photos) == (0, 205, 1, 0, 0)
    assert sql("SELECT count(*) FROM blobsql.sources") == [(206,)]


def test_an_edit_retires_the_old_content_and_keeps_foreign_keys(db, sql, ingest, photos):
    old = db.ingest(photos).ids[0]
    db.attach({old: {"title": "mine"}})
    sql("CREATE TABLE note (i int8 REFERENCES blobsql.image, b int8 REFERENCES blobsql.blob)")
    blob = db.image(old).blobs[0].id
    sql("INSERT INTO note VALUES (%s, %s)", old, blob)
    (photos / "0.png").write_bytes(paintings.edited(0))

    assert ingest(photos) == (1, 5, 0, 0, 1)
    new = db.image("0.png")
    assert new.id != old and json.loads(new.meta) == {"title": "mine"}
    found = {row.image_id for row in db.query(f"like(b{blob})", None)}
    assert old not in found and new.id in found
    with pytest.raises(blobsql.Error, match='table "note" refers'):
        db.remove(retired=True)

    (photos / "0.png").write_bytes(paintings.png(0))
    assert ingest(photos)[-1] == 0
    assert db.query(f"like(b{blob})", 1)[0].image_id == old


def test_an_edit_that_keeps_the_size_and_time_is_seen(ingest, tmp_path):
    file = tmp_path / "a.bmp"
    Image.fromarray(paintings.paint(0)).save(file)
    before = file.stat()
    ingest(file)
    Image.fromarray(paintings.paint(3)).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert ingest(file) == (1, 0, 0, 0, 1)


def test_absent_files_stay_until_they_are_removed(db, cli, ingest, photos):
    shutil.copy(photos / "1.png", photos / "copy.png")
    ids = db.ingest(photos).ids
    for name in ("0.png", "1.png"):
        (photos / name).unlink()
    assert ingest(photos) == (0, 5, 0, 0, 0)
    assert ingest(photos / "unplugged") == (0, 0, 0, 1, 0)

    dry = cli("remove", "--missing", "--dry-run", "--json")
    assert [row["id"] for row in json.loads(dry.stdout)] == [ids[0]]
    assert len(db.images()) == 6
    assert cli("remove", "--missing").exit_code == 0
    assert {row.image_id for row in db.query(f"like(i{ids[1]})", None)} == set(ids[1:])
    assert db.image(ids[1]).path == str(photos / "copy.png")


def test_removal_is_all_or_nothing_and_fires_a_users_triggers(db, sql, cli):
    ids = paintings.ingest(db, range(3))
    sql(
        """
        CREATE TABLE tag (image bigint REFERENCES blobsql.image ON DELETE CASCADE);
        CREATE TABLE log (image bigint);
        CREATE FUNCTION logged() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log VALUES (old.image); RETURN old; END';
        CREATE TRIGGER logged BEFORE DELETE ON tag FOR EACH ROW EXECUTE FUNCTION logged();
        INSERT INTO tag VALUES (2)
        """
    )
    assert cli("remove", ids[0], 999).exit_code == cli("remove").exit_code == 2
    assert cli("remove", "p0", "--where", "id IN (SELECT image FROM tag)").exit_code == 0
    assert [image.id for image in db.images()] == ids[2:]
    assert sql("SELECT * FROM log") == [(2,)]


def test_a_number_that_is_one_images_id_and_anothers_key_removes_neither(db, cli):
    db.ingest({2: paintings.png(0), 1: paintings.png(1)})
    refused = cli("remove", 2)
    assert refused.exit_code == 2 and "i2 or i1" in refused.stderr
    assert cli("remove", "i2").exit_code == 0
    assert [image.id for image in db.images()] == [db.image_id("2")] == [1]


def test_collections_are_listed_and_dropped(db, sql, cli):
    paintings.ingest(db, range(2), collection="kept")
    paintings.ingest(db, range(3), collection="gone")
    listed = json.loads(cli("collections", "--json").stdout)
    assert [(row["name"], row["images"]) for row in listed] == [("gone", 3), ("kept", 2)]

    assert cli("drop", "gone", input="n\n").exit_code == 1
    assert len(db.collections()) == 2
    assert cli("drop", "gone", "--yes").exit_code == 0
    for table in ("image", "source", "tally"):
        assert sql(f"SELECT DISTINCT collection FROM blobsql.{table}") == [("kept",)]


def test_label_maps_replace_the_segmenter(db, cli, tmp_path):
    pictures, maps = paintings.write(tmp_path / "pictures", [0, 3]), tmp_path / "maps"
    maps.mkdir()
    halves = np.ones((48, 72), np.uint8)
    halves[:, 18:] = 2
    Image.fromarray(halves).save(maps / "0.png")

    result = cli("ingest", pictures, "--label-maps", maps, "--json", "--jobs", 1)
    (failure,) = json.loads(result.stdout)["failed"]
    assert result.exit_code == 1 and "label map" in failure["reason"]
    assert [blob.area for blob in db.image("0.png").blobs] == pytest.approx([0.75, 0.25])


def test_bad_sources_fail_alone(db):
    picture = paintings.png(0)
    bad = [Source(picture, "\0"), Source(picture, "k" * 3000), Source(picture, "m", {"a": "\0"})]
    report = db.ingest([Source(picture, 1), Source(paintings.png(1), 1), *bad, b"", 5])
    assert report.ids == [1] + [None] * 6
    assert "already given" in report.failed[0].reason


def test_memory_does_not_grow_with_the_number_of_files(db, tmp_path, monkeypatch):
    monkeypatch.setattr("blobsql.library.pipeline._GROUP_ITEMS", 100)  # so that few files are many

    def peak(count):
        for number in range(count):
            folder = paintings.write(tmp_path / f"{count}/{number // 50}", [])
            (folder / f"{number}.png").write_bytes(picture)
        tracemalloc.start()
        report = Report.of(db.ingesting(tmp_path / str(count), Settings()), keep_ids=False)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert report.unchanged == count
        return most

    picture = paintings.png(0, (16, 16))
    db.ingest(picture)
    assert peak(300) * 1.5 > peak(3000)
