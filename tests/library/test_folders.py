"""What an ingest takes from a folder, and how it accounts for the rest."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import paintings
from blobsql.library import file_types, folder_walk, urls
from blobsql.pictures.thumbnails import with_own_mark
from cameras import dng, scene

TAKEN = [
    "2019/a.jpg",
    "2019/b.NEF",
    "2019/c.jxl",
    "2019/IMG_1.JPG",
    "2019/PXL_1.RAW-01.COVER.jpg",
    "Cache/a.jpg",
    "Mine.photoslibrary/originals/A/a.heic",
    "Old.aplibrary/Masters/2012/a.jpg",
    "Recycled/a.jpg",
    "resources/derivatives/a.jpg",
    "snapshots/a.jpg",
    "thumbs/a.jpg",
]
PASSED_OVER = {
    file_types.HIDDEN: ["._a.jpg", ".snapshot/a.jpg"],
    file_types.PAIRED: ["2019/img_1.CR3", "2019/PXL_1.RAW-02.ORIGINAL.dng"],
    file_types.SIDECARS: ["2019/a.jpg.xmp", "2019/a.jpg_original", "2019/a.THM"],
    ".psd files": ["art/a.psd", "art/b.PSD"],
    file_types.OTHERS: ["README"],
    file_types.COPIES: [
        "#snapshot/GMT+01/2019/a.jpg",
        "@Recently-Snapshot/a.jpg",
        "@Recycle/a.jpg",
        "$Recycle.Bin/a.jpg",
        "2019/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
        "2019/CaptureOne/Cache/a.jpg",
        "Catalog Previews.lrdata/A/a.jpg",
        "Mine.photoslibrary/resources/derivatives/masters/a.jpg",
        "Old.aplibrary/Thumbnails/a.jpg",
        "immich/thumbs/.immich",
        "storage/.ppstorage",
        "built/CACHEDIR.TAG",
    ],
}


@pytest.mark.parametrize("by_url", [False, True])
def test_photos_are_taken_and_all_else_is_accounted_for(tmp_path, by_url):
    marked_caches = ["immich/thumbs/a.jpg", "storage/cache/a.jpg", "built/a.jpg"]
    for name in [*TAKEN, *(x for names in PASSED_OVER.values() for x in names), *marked_caches]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    if by_url:
        pytest.importorskip("fsspec")
    root = f"local://{tmp_path}" if by_url else str(tmp_path)
    found = list((urls if by_url else folder_walk).files(root))

    taken = [x.path.removeprefix(root + "/") for x in found if isinstance(x, folder_walk.Found)]
    assert sorted(taken) == sorted(TAKEN)
    reasons = [x.reason for x in found if isinstance(x, folder_walk.Skipped)]
    assert sorted(reasons) == sorted(why for why, names in PASSED_OVER.items() for _ in names)


def test_a_folder_that_is_named_is_entered_whatever_it_is(tmp_path):
    folder = paintings.write(tmp_path / "#snapshot/monday", [0]).parent
    (folder / "CACHEDIR.TAG").touch()
    assert sum(isinstance(x, folder_walk.Found) for x in folder_walk.files(str(folder))) == 1


def test_the_report_counts_what_was_passed_over(db, cli, tmp_path):
    pages = [Image.fromarray(paintings.paint(n)) for n in range(3)]
    pages[0].save(tmp_path / "album.tif", save_all=True, append_images=pages[1:])
    (tmp_path / "shot.dng").write_bytes(dng(scene((600, 400)), scene((48, 32))))
    (tmp_path / "logo.svg").write_text("<svg/>")
    for name in "sheet.png", "crop.jpg", "crop.tif":
        with_own_mark(pages[1].resize((400, 400))).save(tmp_path / name)

    with ThreadPoolExecutor(1) as executor:
        report = db.ingest(tmp_path, executor=executor, jobs=1)
    assert [Path(key).name for key in report.keys] == ["album.tif", "shot.dng"]
    assert report.skipped == {file_types.OURS: 3, file_types.PAGES: 2, ".svg files": 1}
    again = json.loads(cli("ingest", tmp_path, "--json").stdout)
    assert again["skipped"] == {file_types.OURS: 3, ".svg files": 1}
    assert "passed over: .svg files: 1" in cli("ingest", tmp_path).stdout
    assert db.ingest(tmp_path / "sheet.png").added == 1


def test_a_results_sheet_is_not_ingested(db, tmp_path):
    (image,) = db.ingest(paintings.write(tmp_path, [0])).ids
    db.query(f"like(i{image})").sheet().save(tmp_path / "results.jpg")
    assert db.ingest(tmp_path).skipped == {file_types.OURS: 1}
