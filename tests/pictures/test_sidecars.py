"""Dates, places and rotation from EXIF, embedded XMP, XMP sidecars and Google Takeout."""

import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from os.path import basename

import numpy as np
import psycopg
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

import blobsql
from blobsql.library import file_types, folder_walk, urls
from blobsql.pictures import metadata, opening, sidecars
from blobsql.pictures.decoding import read
from cameras import dng, saved, scene, tiff, xmp
from project import STORED as DUMPS
from test_formats import heif, upright

RGB = scene((48, 32))
SHOT, STORED = "2019:07:04 18:30:05", "2019-07-04T18:30:05"
SYDNEY = {"latitude": -33.86, "longitude": 151.2}
FIX = {"GPSLatitude": (33, 51, 36), "GPSLatitudeRef": "S"}
FIX |= {"GPSLongitude": (151, 12, 0), "GPSLongitudeRef": "E"}


def photo(packet=b"", rgb=RGB, **fields):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base[x]: value for x, value in fields.items() if x in Base.__members__}
    exif[IFD.GPSInfo] = {GPS[x]: value for x, value in fields.items() if x in GPS.__members__}
    return saved(rgb, "JPEG", exif=exif, xmp=packet)


def takeout(taken, uploaded=1_700_000_000, **more):
    times = {"photoTakenTime": taken, "creationTime": uploaded}
    return json.dumps({x: {"timestamp": str(time)} for x, time in times.items()} | more).encode()


def known(content, sidecar=b"", record=b""):
    sidecar_data = sidecars.parse("a.jpg", [("a.jpg.xmp", sidecar), ("a.jpg.json", record)])
    with opening.opened(content) as reader:
        return metadata.describe(reader, gps=True, sidecar_data=sidecar_data)


@pytest.mark.parametrize(
    ("offset", "kept"),
    [("+10:00", "+10:00"), ("-0330", "-03:30"), ("+20:00", ""), ("+99:99", ""), ("  :  ", "")],
)
def test_only_an_offset_that_a_time_zone_has_is_kept(offset, kept):
    assert known(photo(DateTimeOriginal=SHOT, OffsetTimeOriginal=offset))["taken"] == STORED + kept
    packet = xmp(exif_DateTimeOriginal=STORED + ".25" + offset)
    assert known(photo(packet))["taken"] == STORED + kept


@pytest.mark.parametrize(
    "void",
    ["0000:00:00 00:00:00", "    :  :  ", "1970:01:01 00:00:00", "4501:01:01 0", ""],
)
def test_a_void_date_gives_way_to_the_next_best(void):
    assert known(photo(DateTimeOriginal=void)) == {}
    assert known(photo(DateTimeOriginal=void, DateTimeDigitized=SHOT))["taken"] == STORED
    packet = xmp(f'exif:DateTimeOriginal="{void}" photoshop:DateCreated="{STORED}"')
    scanned = photo(packet, DateTimeOriginal=void, DateTimeDigitized="2021:01:01 00:00:01")
    assert known(scanned)["taken"] == STORED


@pytest.mark.parametrize(
    ("sidecar", "record", "taken"),
    [
        (xmp(exif_DateTimeOriginal="1984-07-08T12:00Z"), b"", "1984-07-08T12:00:00+00:00"),
        (xmp(photoshop_DateCreated="1984"), takeout(0), "1984-01-01T00:00:00"),
        (xmp(exif_DateTimeOriginal=SHOT + ".000"), b"", STORED + "+10:00"),
        (xmp(photoshop_DateCreated="2019-07-04"), b"", STORED + "+10:00"),
        (xmp(xmp_CreateDate="2024-01-01T10:00:00"), b"", STORED + "+10:00"),
        (b"<damaged", b"[1, 2", STORED + "+10:00"),
        (b"", b'{"shapes": []}', STORED + "+10:00"),
        (b"", takeout(1_562_229_005), STORED + "+10:00"),  # the same moment
        (b"", takeout(1_700_000_000), STORED + "+10:00"),  # only that of the upload
        (b"", takeout(-86_400 * 365), "1969-01-01T00:00:00+00:00"),  # corrected
    ],
    ids=range(10),
)
def test_a_sidecar_corrects_a_date_but_never_coarsens_it(sidecar, record, taken):
    content = photo(DateTimeOriginal=SHOT, OffsetTimeOriginal="+10:00")
    assert known(content, sidecar, record)["taken"] == taken


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_embedded_xmp_is_read(kind):
    packet = xmp(photoshop_DateCreated=STORED, tiff_Make="Acme", tiff_Model="One")
    if kind == "TIFF":
        content = tiff(RGB.astype("u2"), extratags=[(700, "B", len(packet), packet)])
    else:
        content = heif(RGB, xmp=packet) if kind == "HEIF" else saved(RGB, kind, xmp=packet)
    assert read(content, 48).meta == {"taken": STORED, "camera": "Acme One"}


def test_the_place_is_the_first_real_fix():
    zeros = FIX | {"GPSLatitude": (0, 0, 0), "GPSLongitude": (0, 0, 0)}
    nowhere = {"latitude": 0.0, "longitude": 0.0}
    assert known(photo(**zeros)) == known(photo(**FIX, GPSStatus="V")) == {}
    assert "gps" not in known(photo(), record=takeout(1, geoData=nowhere))
    assert known(photo(**FIX | {"GPSLatitude": (0, 0, 0)}))["gps"] == SYDNEY | {"latitude": 0}

    record = takeout(1, geoData=nowhere, geoDataExif=SYDNEY)
    assert known(photo(**zeros), record=record)["gps"] == SYDNEY
    packet = xmp(exif_GPSLatitude="33,51.6S", exif_GPSLongitude="151,12,0E")
    assert known(photo(packet, **zeros))["gps"] == SYDNEY
    assert known(photo(**FIX | {"GPSLatitudeRef": "N"}), packet)["gps"] == SYDNEY


@pytest.mark.parametrize(
    ("latitude", "hemisphere"),
    [
        ("33.86", "S"),
        ("33.86", "south"),
        ("-33.86", "S"),
        ("-33.86", ""),
        ("33.86s", ""),
        ("33,51.6", "S"),
        ("-33,51.6", ""),
        ("33,51.6S", "S"),
    ],
)
def test_every_spelling_of_the_hemisphere(latitude, hemisphere):
    packet = xmp(exif_GPSLatitude=latitude, exif_GPSLatitudeRef=hemisphere, exif_GPSLongitude=151.2)
    assert known(photo(), packet)["gps"] == known(photo(packet))["gps"] == SYDNEY


def test_a_sidecar_that_gives_both_hemispheres_yields_to_exif():
    packet = xmp(exif_GPSLatitude="33,51.6N", exif_GPSLatitudeRef="S", exif_GPSLongitude=10)
    assert known(photo(**FIX), packet)["gps"] == SYDNEY


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [
        ("a.jpg", "a.jpg.xmp"),
        ("a.b.JPG", "a.b.XMP"),
        ("a.jpg", "a.jpg.json"),
        ("a.jpg", "a.jpg.supplemental-metadata.json"),
        ("a(2).jpg", "a.jpg.supplemental-metadata(2).json"),
        ("a-edited.jpg", "a.jpg.json"),
        ("PXL_20240817_202602411.MP.jpg", "PXL_20240817_202602411.MP.jpg.supplemental-met.json"),
        ("x" * 47 + ".jpg", "x" * 46 + ".json"),
        ("a-modifie\u0301.jpg", "a.jpg.json"),
        ("e\u0301te\u0301.jpg", "e\u0301te\u0301.jpg.json"),
        ("a-ha editado(1).jpg", "a.jpg(1).json"),
        ("a(1)-編集済み.jpg", "a.jpg(1).json"),
        ("IMG_2-bearbeitet.jpg", "IMG_2.jpg.supplemental-metadata.json"),
        ("IMG_2-изменено.jpg", "IMG_2.json"),
        ("1" * 44 + "-ed.jpg", "1" * 44 + ".j.json"),
    ],
)
def test_sidecars_are_found_in_a_folder_and_beside_a_named_file(name, sidecar, tmp_path):
    (tmp_path / name).touch()
    os.utime(tmp_path, (1, 1))
    assert folder_walk.single_file(str(tmp_path / name), tmp_path.stat()).sidecars == ()
    for x in sidecar, "other.xmp":
        (tmp_path / x).touch()
    os.utime(tmp_path, (2, 2))
    (found,) = (x for x in folder_walk.files(str(tmp_path)) if isinstance(x, folder_walk.Found))
    assert found.sidecars == (str(tmp_path / sidecar),)
    assert folder_walk.single_file(found.path, (tmp_path / name).stat()) == found._replace(
        named=True
    )


LONG = "Screenshot_20220207_102421_com.example.messeng"  # all that Takeout keeps of a name
# Each picture, with its sidecar and the title in that. The picture None is in another archive.
EXPORTS = {
    "numbered, with no titles": [
        (f"{LONG}er.jpg", f"{LONG}.json", None),
        (f"{LONG}er(1).jpg", f"{LONG}(1).json", None),
        (f"{LONG}er(2).jpg", None, None),
    ],
    "names that differ after the cut": [
        (f"{LONG}b.jpg", f"{LONG}.json", f"{LONG}b1.jpg"),
        (f"{LONG}a.jpg", f"{LONG}(1).json", f"{LONG}a1.jpg"),
        (f"{LONG}b(1).jpg", f"{LONG}(2).json", f"{LONG}b2.jpg"),
        (f"{LONG}.jpg", f"{LONG}(3).json", f"{LONG}.jpg"),
        (f"{LONG}_.jpg", f"{LONG}(4).json", f"{LONG}'s.jpg"),
    ],
    "a part of an export": [
        (None, f"{LONG}.json", f"{LONG}a.jpg"),
        (f"{LONG}b.jpg", None, None),
        (f"{LONG}b(1).jpg", f"{LONG}(2).json", f"{LONG}b.jpg"),
    ],
    "a number that was uploaded": [
        ("a.jpg", "a.jpg.json", "a.jpg"),
        ("a(1).jpg", "a(1).jpg.json", "a(1).jpg"),
        (None, "a.jpg(1).json", "a.jpg"),
    ],
    "names like those of edits": [
        ("beach.jpg", "beach.jpg.json", "beach.jpg"),
        ("beach-sunset.jpg", None, None),
        ("day1.jpg", "day1.jpg.json", "day1.jpg"),
        ("day1-dinner.jpg", "day1-dinner.jpg.json", "day1-dinner.jpg"),
        ("day1-2.jpg", None, None),
    ],
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("way", ["named", "folder", "archive"])
def test_no_picture_takes_another_pictures_takeout_sidecar(export, way, tmp_path):
    folder, expected = tmp_path / "Takeout", {}
    folder.mkdir()
    for picture, sidecar, title in EXPORTS[export]:
        if picture:
            (folder / picture).touch()
            expected[picture] = sidecar
        if sidecar:
            (folder / sidecar).write_bytes(takeout(1, title=title, description=sidecar))

    load = sidecars.load
    if way == "named":
        files = [folder_walk.single_file(str(folder / x), (folder / x).stat()) for x in expected]
    elif way == "folder":
        files = folder_walk.files(str(folder))
    else:
        pytest.importorskip("fsspec")
        archive = shutil.make_archive(str(folder), "zip", tmp_path, "Takeout")
        files, load = urls.files(f"zip://Takeout::{archive}"), urls.read
    used = {}
    for file in files:
        if isinstance(file, folder_walk.Found):
            sidecar_data = sidecars.parse(file.path, ((x, load(x)) for x in file.sidecars))
            used[basename(file.path.partition("::")[0])] = sidecar_data.takeout.get("description")
    assert used == expected


def test_names_that_differ_only_in_case_keep_their_own_sidecars():
    listing = file_types.Listing(["a.JPG.json", "a.jpg.json"], read=None)
    assert [listing.sidecars_of(x) for x in ("a.JPG", "a.jpg")] == [["a.JPG.json"], ["a.jpg.json"]]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "HEIF", "DNG"])
@pytest.mark.parametrize(("own", "stated"), [(1, 6), (6, 6), (6, 1), (8, 3), (6, 5)])
def test_a_sidecars_rotation_replaces_the_files_own(kind, own, stated, tmp_path):
    exif, rgb = Image.Exif(), scene((96, 64))
    exif[Base.Orientation] = own
    content = {
        "HEIF": lambda: heif(rgb, exif=exif.tobytes()),
        "DNG": lambda: dng(rgb, rgb, own),
    }.get(kind, lambda: saved(rgb, kind, exif=exif))()
    (tmp_path / f"a.{kind}").write_bytes(content)
    (tmp_path / "a.xmp").write_bytes(xmp(tiff_Orientation=stated))
    picture = read(tmp_path / f"a.{kind}", 96)
    assert (picture.height, picture.width, picture.orientation) == (*picture.rgb.shape[:2], stated)
    assert np.abs(picture.rgb - upright(rgb, stated).astype(float)).mean() < 6


@pytest.mark.parametrize(
    ("name", "sidecar", "writer", "neighbour", "orientation"),
    [
        ("a.jpg", "a.xmp", "", "a.NEF", 1),
        ("a.jpg", "a.xmp", "", "a.HEIC", 1),
        ("a.jpg", "a.jpg.xmp", "", "a.HEIC", 6),
        ("a.heic", "a.xmp", "", "a.jpg", 6),
        ("IMG_1-adjusted.JPG", "IMG_1-adjusted.JPG.xmp", "", "b", 1),
        ("IMG_1_edited.jpeg", "IMG_1_edited.xmp", "XMP Core 6.0.0", "b", 1),
        ("IMG_E0001.JPG", "IMG_E0001.XMP", "", "b", 1),
        ("IMG_1.JPG", "IMG_1.JPG.xmp", "icloudpd 1.28", "b", 1),
        ("a-edited.jpg", "a-edited.jpg.xmp", "XMP Core 4.4.0-Exiv2", "b", 6),
    ],
)
def test_an_originals_rotation_does_not_turn_what_was_made_from_it(
    name, sidecar, writer, neighbour, orientation, tmp_path
):
    (tmp_path / name).write_bytes(photo())
    (tmp_path / neighbour).touch()
    packet = xmp(tiff_Orientation=6).replace(b"xmlns:x=", f'x:xmptk="{writer}" xmlns:x='.encode())
    (tmp_path / sidecar).write_bytes(packet)
    assert read(tmp_path / name, 48).orientation == orientation


def test_a_sidecar_may_say_which_file_it_turns():
    contents = [("s3://b/a.xmp", xmp(tiff_Orientation=6, photoshop_SidecarForExtension="NEF"))]
    assert sidecars.parse("s3://b/a.nef", contents).orientation == 6
    assert sidecars.parse("s3://b/a.jpg", contents).orientation == sidecars.OWN_ORIENTATION


def test_sidecars_reach_stored_images_and_leave_their_ids(db, sql, tmp_path):
    def ingest(**options):
        with ThreadPoolExecutor(1) as executor:
            report = db.ingest(tmp_path, executor=executor, jobs=1, **options)
        assert not report.failed
        return report.added, sql("SELECT id, width, meta FROM blobsql.images ORDER BY id")

    (tmp_path / "a.jpg").write_bytes(photo(DateTimeOriginal=SHOT, OffsetTimeOriginal="+20:00"))
    (tmp_path / "b.jpg").write_bytes(photo(rgb=RGB[::-1]))
    (tmp_path / "b.jpg.json").write_bytes(takeout(1_500_033_600, geoData=SYDNEY))
    (tmp_path / "b.xmp").write_bytes(xmp(tiff_Orientation=6))
    _, (a, b) = ingest()
    assert a[1:] == (48, {"taken": STORED})
    assert b[1:] == (32, {"taken": "2017-07-14T12:00:00+00:00"})
    recent = "SELECT id FROM blobsql.images WHERE (meta->>'taken')::timestamp > '2019-07-01'"
    assert sql(recent) == [a[:1]]

    (tmp_path / "copy.jpg").write_bytes((tmp_path / "b.jpg").read_bytes())
    for year in 1984, 1985:
        (tmp_path / "a.jpg.xmp").write_bytes(xmp(exif_DateTimeOriginal=f"{year}-07-08T12:00:00"))
        assert ingest() == (0, [(*a[:2], {"taken": f"{year}-07-08T12:00:00"}), b])


def test_an_upgrade_mends_the_offsets_and_places_that_were_stored(new_database):
    sound = {"taken": STORED + "+14:00", "gps": SYDNEY}
    void = {"taken": STORED + "+20:00", "gps": {"latitude": 0.0, "longitude": -0.0}, "shelf": 1}
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress((DUMPS / "format-1.sql.gz").read_bytes()))
            for row in (json.dumps(sound), 1), (json.dumps(void), 2):
                connection.execute("UPDATE blobsql.image SET meta = %s WHERE id = %s", row)
        with blobsql.connect(url) as db:
            db.init()
            stored = [json.loads(db.image(n).meta) for n in (1, 2)]
    assert stored == [sound, {"taken": STORED, "shelf": 1}]
