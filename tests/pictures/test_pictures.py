import io
import json
import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational
from skimage import color, data

from blobsql.errors import PictureError
from blobsql.pictures import labelmaps, opening
from blobsql.pictures.decoding import read
from blobsql.pictures.formats import HEAD_SIZE, SUFFIXES, identify
from blobsql.pictures.thumbnails import thumbnail

pytestmark = pytest.mark.filterwarnings("error")

PHOTO = Image.fromarray(data.coffee()).resize((192, 128))
SIDE = 96
EXPECTED = np.asarray(PHOTO).reshape(64, 2, 96, 2, 3).mean(axis=(1, 3))


def saved(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def error_of(picture, expected=EXPECTED):
    assert picture.rgb.dtype == np.uint8
    assert picture.rgb.shape == expected.shape
    return np.abs(picture.rgb - expected.astype(float)).mean()


def png(width, height, depth, kind, lines, **chunks):
    """Write the PNG files that Pillow can't."""
    header = struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(lines), "IEND": b""}
    bodies = [name.encode() + body for name, body in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4) for body in bodies
    )


def two_frames(kind, **options):
    return saved(PHOTO, kind, save_all=True, append_images=[PHOTO.rotate(180)], **options)


FORMS = {
    "plain.jpg": lambda: saved(PHOTO, "JPEG", quality=95),
    "progressive.jpeg": lambda: saved(PHOTO, "JPEG", quality=95, progressive=True),
    "cmyk.jpg": lambda: saved(PHOTO.convert("CMYK"), "JPEG", quality=95),
    "stereo.mpo": lambda: two_frames("MPO", quality=95),
    "plain.png": lambda: saved(PHOTO, "PNG"),
    "alpha.png": lambda: saved(PHOTO.convert("RGBA"), "PNG"),
    "animated.apng": lambda: two_frames("PNG"),
    "pages.tiff": lambda: two_frames("TIFF"),
    "lzw.tif": lambda: saved(PHOTO, "TIFF", compression="tiff_lzw"),
    "palette.tif": lambda: saved(PHOTO.quantize(), "TIFF"),
    "lab.tif": lambda: saved(PHOTO.convert("LAB"), "TIFF"),
    "animated.webp": lambda: two_frames("WEBP", quality=95),
    "animated.gif": lambda: two_frames("GIF"),
    "plain.bmp": lambda: saved(PHOTO, "BMP"),
    "plain.ppm": lambda: saved(PHOTO, "PPM"),
    "plain.avif": lambda: saved(PHOTO, "AVIF", quality=90, speed=10),
    "plain.heic": lambda: saved(PHOTO, "HEIF", quality=70),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_picture(name, tmp_path):
    content = FORMS[name]()
    path = tmp_path / "misnamed.TXT"
    path.write_bytes(content)
    picture = read(path, SIDE)
    assert error_of(picture) < 2.5
    assert (picture.width, picture.height, picture.opaque) == (192, 128, None)
    suffix = name[name.index(".") :]
    assert suffix in SUFFIXES
    assert suffix in identify(content[:HEAD_SIZE]).suffixes


@pytest.mark.parametrize("name", FORMS)
def test_a_truncated_file_is_refused(name):
    content = FORMS[name]()
    with pytest.raises(PictureError, match="truncated"):
        read(content[: len(content) // 4], SIDE)


@pytest.mark.parametrize("name", FORMS)
def test_a_damaged_file_gives_a_picture_or_a_cause(name):
    content, random = np.frombuffer(FORMS[name](), np.uint8), np.random.default_rng(0)
    for _ in range(10):
        damaged = content.copy()
        damaged[random.integers(40, 400, 3)] = random.integers(256, size=3)
        try:
            assert max(read(damaged.tobytes(), SIDE).rgb.shape) <= SIDE
        except PictureError as error:
            assert error.message.isprintable()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(kind, orientation):
    image = PHOTO.reduce(4)
    image.getexif()[Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(image)
    picture = read(saved(PHOTO.reduce(4), kind, exif=image.getexif().tobytes()), SIDE)
    assert (picture.width, picture.height) == upright.size
    assert error_of(picture, np.asarray(upright)) < 10


def test_a_big_jpeg_is_reduced_like_any_other_file():
    big = PHOTO.resize((1537, 1025))
    picture = read(saved(big, "JPEG", quality=95), SIDE)
    assert (picture.width, picture.height) == (1537, 1025)
    assert error_of(picture, read(big, SIDE).rgb) < 2


@pytest.mark.parametrize(("size", "shape"), [((7, 5), (5, 7)), ((5000, 2), (1, SIDE))])
def test_pictures_are_never_enlarged_and_never_vanish(size, shape):
    assert read(Image.new("RGB", size), SIDE).rgb.shape == (*shape, 3)


def test_a_callers_image_is_left_as_it_was():
    with Image.open(io.BytesIO(FORMS["plain.jpg"]())) as image:
        assert error_of(read(image, SIDE)) < 2.5
        assert image.size == (192, 128)


def rotated_profile():
    """Return sRGB with its primaries renamed, so that the stored channels are G, B, R."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ")
    return profile.replace(b"bXYZ", b"gXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("TIFF", "RGB")])
def test_a_colour_profile_is_honoured(kind, mode):
    stored = Image.fromarray(np.asarray(PHOTO)[..., [1, 2, 0]]).convert(mode)
    assert error_of(read(saved(stored, kind, icc_profile=rotated_profile()), SIDE)) < 1


def test_a_useless_profile_counts_as_none():
    assert error_of(read(saved(PHOTO, "PNG", icc_profile=b"nonsense"), SIDE)) < 1
    grey = Image.new("L", (4, 4), 100)
    assert (read(saved(grey, "PNG", icc_profile=rotated_profile()), SIDE).rgb == 100).all()


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [("PNG", "<u2", 65535), ("PPM", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1)],
)
def test_deep_grey_keeps_its_tones(kind, dtype, white):
    tones = np.tile(np.arange(0, 200, 4), (3, 1))
    content = saved(Image.fromarray((tones / 255 * white).astype(dtype)), kind)
    assert error_of(read(content, SIDE), np.dstack([tones] * 3)) == 0


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
def test_hidden_colour_does_not_bleed(kind):
    pixels = np.full((200, 300, 4), (0, 255, 0, 0), np.uint8)
    pixels[:, :152] = (200, 0, 0, 255)
    picture = read(saved(Image.fromarray(pixels), kind), SIDE)
    assert picture.opaque.mean() == pytest.approx(0.5, abs=0.02)
    assert np.abs(picture.rgb[picture.opaque] - [200, 0, 0]).max() <= 2
    assert (picture.rgb[~picture.opaque] == 255).all()


@pytest.mark.parametrize(
    ("depth", "kind", "line", "key"),
    [
        (1, 0, "80", "0001"),
        (2, 0, "90", "0002"),
        (4, 0, "53", "0005"),
        (8, 0, "0503", "0005"),
        (16, 0, "12345678", "1234"),
        (8, 2, "010203040506", "000100020003"),
        (16, 2, "112233445566778899aabbcc", "112233445566"),
    ],
)
def test_a_png_colour_key_is_transparent(depth, kind, line, key):
    content = png(2, 1, depth, kind, bytes.fromhex("00" + line), tRNS=bytes.fromhex(key))
    assert read(content, SIDE).opaque.tolist() == [[False, True]]


@pytest.mark.parametrize(
    "convert",
    [
        lambda rgb: rgb,
        lambda rgb: rgb / 255,
        lambda rgb: rgb.astype(np.uint16) * 257,
        lambda rgb: np.asfortranarray(rgb),
        lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
    ],
)
def test_colour_arrays(convert):
    assert error_of(read(convert(np.asarray(PHOTO)), SIDE)) < 0.5


@pytest.mark.parametrize("shape", [(128, 192), (128, 192, 1)])
def test_grey_arrays(shape):
    expected = np.dstack([color.rgb2gray(EXPECTED)] * 3)
    assert error_of(read(color.rgb2gray(np.asarray(PHOTO)).reshape(shape), SIDE), expected) < 0.5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"BMW service history, 1998", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not a picture"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "not a picture"),
        (png(20_000, 20_000, 8, 0, b""), "20000×20000 pixels is over the limit of 250 megapixels"),
        (png(2_000_000, 1, 8, 0, b""), "on a side"),
        ("no such file.jpg", "No such file"),
        ("nul\0.jpg", "can't open"),
        (".", "not a regular file"),
        (42, "got int"),
        (Image.new("RGB", (0, 3)), "empty"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (np.zeros((3, 20, 20), np.uint8), r"shape \(3, 20, 20\)"),
        (np.zeros((4, 4, 3), np.int64), "int64"),
        (np.full((4, 4, 3), 200.0), "must lie in 0..1"),
        (np.full((4, 4), np.nan), "must lie in 0..1"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_what_is_no_picture_is_refused_with_its_cause(source, cause):
    with pytest.raises(PictureError, match=cause):
        read(source, SIDE)


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(PictureError, match="not a regular file"):
        read(tmp_path / "pipe.jpg", SIDE)


@pytest.mark.parametrize("name", FORMS)
def test_pillows_own_limit_neither_applies_nor_changes(name, monkeypatch):
    content = FORMS[name]()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert error_of(read(content, SIDE)) < 2.5
    assert Image.MAX_IMAGE_PIXELS == 100


def test_the_application_keeps_pillows_limit_while_a_picture_is_being_read(monkeypatch):
    content = FORMS["plain.jpg"]()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(1) as application:
        application.submit(int)  # starts its thread
        with opening.opened(content):
            refusal = application.submit(Image.open, io.BytesIO(content)).exception()
    assert isinstance(refusal, Image.DecompressionBombError)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(content))


def test_a_jpeg_of_200_megapixels_is_read_and_one_of_400_is_refused():
    content = saved(Image.new("L", (16_320, 12_240), 90), "JPEG")
    picture = read(content, SIDE)
    assert (picture.width, picture.height, picture.rgb.mean()) == (16_320, 12_240, 90)
    larger = content.replace(struct.pack(">HH", 12_240, 16_320), struct.pack(">HH", 24_480, 16_320))
    with pytest.raises(PictureError, match="too large: 16320×24480"):
        read(larger, SIDE)


def tagged(kind="JPEG", taken="2019:07:04 18:30:05", model="NIKON D90", latitude=(33, 51, 36)):
    exif = Image.Exif()
    exif.update({Base.Make: "NIKON CORPORATION", Base.Model: model})
    exif[IFD.Exif] = {Base.DateTimeOriginal: taken, Base.OffsetTimeOriginal: "+10:00"}
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitude: latitude,
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLongitude: (151, 12, 0),
        GPS.GPSLongitudeRef: "E",
    }
    return saved(PHOTO.reduce(4), kind, exif=exif.tobytes())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_date_and_camera_are_kept_and_the_place_only_on_request(kind):
    content, meta = tagged(kind), {"taken": "2019-07-04T18:30:05+10:00", "camera": "NIKON D90"}
    assert read(content, SIDE).meta == meta
    place = {"latitude": -33.86, "longitude": 151.2}
    assert read(content, SIDE, gps=True).meta == meta | {"gps": place}


def test_senseless_metadata_is_left_out():
    content = tagged(
        taken="0000:00:00 00:00:00", model="X\x1b1\0\0junk", latitude=(IFDRational(0, 0),) * 3
    )
    meta = read(content, SIDE, gps=True).meta
    assert json.dumps(meta, allow_nan=False) == '{"camera": "NIKON CORPORATION X1"}'


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_broken_exif_costs_only_the_metadata(exif):
    picture = read(saved(PHOTO, "JPEG", quality=95, exif=exif), SIDE)
    assert error_of(picture) < 2.5
    assert picture.meta == {}


def test_a_thumbnail_shows_the_working_picture():
    with Image.open(io.BytesIO(thumbnail(read(PHOTO, SIDE)))) as image:
        assert image.format == "JPEG"
        assert np.abs(np.asarray(image) - EXPECTED).mean() < 8
    assert Image.open(io.BytesIO(thumbnail(read(PHOTO.resize((900, 600)), 896)))).size == (384, 256)


@pytest.mark.parametrize(("size", "reduced"), [((896, 1), (384, 1)), ((1, 896), (1, 384))])
def test_a_very_thin_picture_has_a_thumbnail(size, reduced):
    assert Image.open(io.BytesIO(thumbnail(read(Image.new("RGB", size), 896)))).size == reduced


@pytest.mark.parametrize("shape", [(1, 1), (37, 53)])
def test_label_maps_are_png_files(shape):
    labels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    content = labelmaps.encode(labels)
    np.testing.assert_array_equal(labelmaps.decode(content), labels)
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), labels)
    mask = Image.open(io.BytesIO(labelmaps.mask_png(labels > 99)))
    np.testing.assert_array_equal(mask, np.where(labels > 99, 255, 0))


def test_the_servers_modules_do_without_pillow():
    code = (
        "import sys, blobsql.pictures.labelmaps, blobsql.pictures.formats;"
        "assert 'PIL' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
