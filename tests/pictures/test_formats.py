"""Raw files, JPEG XL, deep TIFF, HDR and other files beyond the everyday ones."""

import io
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pillow_jxl
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from PIL.ExifTags import IFD, Base
from skimage import color

from blobsql.errors import PictureError
from blobsql.pictures import readers, size_limit
from blobsql.pictures.decoding import read
from cameras import dng, linear, saved, scene, tiff, xmp
from test_pictures import PHOTO, rotated_profile

pytestmark = pytest.mark.filterwarnings("error")

SIDE = 120
RGB = scene()
GREY = RGB[..., 1]
DEEP = RGB.astype("u2") * 257
NOISY = (RGB + np.random.default_rng(0).normal(0, 6, RGB.shape)).clip(0, 255).astype("u1")


def difference(content, expected=RGB):
    picture, wanted = read(content, SIDE), read(expected, SIDE)
    assert (picture.width, picture.height) == (wanted.width, wanted.height)
    return np.abs(picture.rgb - wanted.rgb.astype(float)).mean()


def upright(rgb, orientation):
    image = Image.fromarray(rgb)
    image.getexif()[Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def exif_of(orientation, **details):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.Make: "Acme"})
    exif[IFD.Exif] = {Base[name]: value for name, value in details.items()}
    return exif.tobytes()


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("preview", [(48, 32), (300, 200), (300, 300)])
def test_a_raw_file_is_its_whole_upright_picture(preview, orientation):
    full = scene((600, 400))
    content = dng(full, scene(preview), orientation)
    assert difference(content, upright(full, orientation)) < 4
    assert read(content, SIDE).meta == {"taken": "2019-07-04T18:30:05", "camera": "Acme One"}


def test_a_raw_files_preview_serves_only_where_it_is_large_enough():
    content = dng(scene((600, 400)), np.zeros((200, 300, 3), "u1"))
    assert read(content, 300).rgb.max() == 0
    assert np.abs(read(content, 600).rgb - scene((600, 400)).astype(float)).mean() < 4


def test_a_raw_file_looks_the_same_whichever_way_it_is_developed():
    content = dng(np.asarray(PHOTO.resize((1202, 806))) // 2, scene((48, 32)))
    by_libraw = read(read(content, 600).rgb, 100).rgb
    assert np.abs(read(content, 100).rgb - by_libraw.astype(float)).mean() < 3


@pytest.mark.parametrize("head", [b"FUJIFILMCCD-RAW ", b"\0\0\0\x18ftypcrx ", b"IIRO\x08\0\0\0"])
def test_a_damaged_raw_file_is_refused_as_one(head):
    with pytest.raises(PictureError, match="raw file"):
        read(head + bytes(4000), SIDE)


def linear_jpeg_xl(samples):
    """Return a file of 16-bit linear light. Older releases of imagecodecs write no other kind."""
    curves = getattr(imagecodecs.JPEGXL, "TRANSFER_FUNCTION", None)
    options = {"transfer": curves.LINEAR} if curves else {}
    return imagecodecs.jpegxl_encode((linear(samples) * 0xFFFF).astype("u2"), **options)


JPEG_XL = {
    "lossless": lambda: saved(RGB, "JXL", lossless=True),
    "lossy": lambda: saved(RGB, "JXL", quality=95, use_container=True),
    "16 linear bits": lambda: linear_jpeg_xl(RGB),
    "linear floats": lambda: imagecodecs.jpegxl_encode(linear(RGB).astype("f4")),
    "repacked": lambda: imagecodecs.jpegxl_encode_jpeg(saved(RGB, "JPEG", quality=98)),
}


@pytest.mark.parametrize("form", JPEG_XL)
def test_jpeg_xl(form):
    content = JPEG_XL[form]()
    assert difference(content) < 2.5
    with pytest.raises(PictureError, match="truncated or damaged JPEG XL"):
        read(content[: len(content) // 2], SIDE)


@pytest.mark.parametrize("deep", [False, True])
def test_grey_jpeg_xl_with_alpha(deep):
    alpha = np.where(np.arange(240) < 120, 255, 0) * np.ones((160, 1), int)
    samples = np.dstack([GREY, alpha]).astype("u1")
    content = linear_jpeg_xl(samples) if deep else imagecodecs.jpegxl_encode(samples)
    assert difference(content, samples) < 2.5


@pytest.mark.parametrize("compressed", [False, True])
def test_jpeg_xl_has_metadata(compressed):
    exif = exif_of(1, DateTimeOriginal="2019:07:04 18:30:05")
    content = saved(RGB, "JXL", exif=exif, compress_metadata=compressed)
    assert read(content, SIDE).meta == {"taken": "2019-07-04T18:30:05", "camera": "Acme"}


def test_a_repacked_jpeg_keeps_its_rotation_and_profile():
    options = {"exif": exif_of(6), "icc_profile": rotated_profile(), "quality": 98}
    content = imagecodecs.jpegxl_encode_jpeg(saved(RGB[..., [1, 2, 0]], "JPEG", **options))
    assert difference(content, upright(RGB, 6)) < 2.5


def test_a_jpeg_xl_file_over_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    content = JPEG_XL["lossless"]()
    monkeypatch.setattr(size_limit, "MAX_PIXELS", 1000)
    monkeypatch.setattr(pillow_jxl, "Decoder", None)
    with pytest.raises(PictureError, match="too large: 240×160"):
        read(content, SIDE)


SAMPLES = {
    "8 bits": lambda x: x,
    "16 bits": lambda x: x.astype("u2") * 257,
    "32 bits": lambda x: x.astype("u4") * 0x01010101,
    "signed": lambda x: (x.astype("i4") * 257 - 2**15).astype("i2"),
    "half": lambda x: (x / 255).astype("f2"),
    "float": lambda x: (x / 255).astype("f4"),
    "double": lambda x: x / 255,
}
LAYOUTS = [
    {},
    {"planarconfig": "separate"},
    {"planarconfig": "separate", "byteorder": ">", "compression": "lzw"},
    {"tile": (64, 64), "byteorder": ">", "bigtiff": True},
    {"compression": "zlib", "predictor": True, "byteorder": ">"},
]


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("colour", ["rgb", "minisblack"])
def test_every_depth_and_layout_of_tiff(kind, layout, colour):
    plain = RGB if colour == "rgb" else GREY[..., None]
    with_alpha = np.dstack([plain, np.full(GREY.shape, 255, "u1")])
    with_alpha[:, 200:, -1] = 0
    for eight, extra in (plain, []), (with_alpha, ["unassalpha"]):
        samples = SAMPLES[kind](eight)
        if "planarconfig" in layout:
            samples = np.moveaxis(samples, 2, 0)
        options = {"planarconfig": "contig", **layout, "photometric": colour, "extrasamples": extra}
        if eight.shape[2] == 1:
            del options["planarconfig"]
        assert difference(tiff(samples.squeeze(), **options), eight) < 0.5


CMYK = np.asarray(Image.fromarray(RGB).convert("CMYK")).astype("u2") * 257
LAB = np.frombuffer(Image.fromarray(RGB).convert("LAB").tobytes(), "u1").reshape(RGB.shape)
HALF_OPAQUE = np.dstack([GREY * 0.8 * 257, np.full(GREY.shape, 0.8 * 0xFFFF)]).astype("u2")
RAMP = np.tile(np.arange(2**16, dtype="u2"), (3, 1))
ODD_TIFFS = {
    "white is zero": (~DEEP[..., 1], {"photometric": "miniswhite"}, GREY),
    "12 bits": (DEEP[..., 1] >> 4, {"bitspersample": 12}, GREY),
    "CMYK planes": (np.moveaxis(CMYK, 2, 0), {"photometric": 5, "planarconfig": 2}, RGB),
    "Lab": (LAB.astype("u2") << 8, {"photometric": "cielab"}, RGB),
    "palette": (DEEP[..., 1], {"photometric": "palette", "colormap": RAMP}, GREY),
    "multiplied alpha": (HALF_OPAQUE, {"planarconfig": 1, "extrasamples": [1]}, GREY),
    "a spare band": (DEEP[..., [0, 1, 2, 0]], {"photometric": "rgb", "extrasamples": [0]}, RGB),
    "turned": (DEEP, {"extratags": [(274, "H", 1, 6)]}, upright(RGB, 6)),
    "profile": (DEEP[..., [1, 2, 0]], {"iccprofile": rotated_profile()}, RGB),
    "a camera's grey": (DEEP[..., 1], {"extratags": [(271, "s", 0, "Acme")]}, GREY),
}


@pytest.mark.parametrize("name", ODD_TIFFS)
def test_other_deep_tiffs(name):
    samples, options, expected = ODD_TIFFS[name]
    assert difference(tiff(samples, **options), expected) < 1.5


def test_a_glint_does_not_darken_an_hdr_tiff():
    light = (RGB / 255).astype("f4")
    light[:4, -4:] = 50
    assert difference(tiff(light, photometric="rgb")) < 0.5


@pytest.mark.parametrize("samples", [RGB, DEEP])
@pytest.mark.parametrize("kinds", ["", "p", "PpP", "pP"])
def test_a_tiffs_later_pages_are_counted_and_its_previews_are_not(samples, kinds):
    """Capitals are pages, and small letters previews."""
    file, kinds = io.BytesIO(), kinds if kinds == "pP" else "P" + kinds
    with tifffile.TiffWriter(file) as writer:
        for kind in kinds:
            page = samples if kind == "P" else samples[::8, ::8]
            tags = [(271, "s", 0, "Acme")]
            writer.write(page, subfiletype=int(kind == "p"), extratags=tags, metadata=None)
    assert difference(file.getvalue()) < 0.5
    assert read(file.getvalue(), SIDE).later_pages == kinds.count("P") - 1


def heif(rgb, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(rgb)).save(file, quality=90, chroma=444, **options)
    return file.getvalue()


def pq(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    shown = light * 203 / 1000
    scene = shown * (shown @ [0.2627, 0.678, 0.0593])[..., None] ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def srgb(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


# From linear sRGB, by ITU-R BT.2087 and the Display P3 primaries.
BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]


@pytest.mark.parametrize("kind", ["AVIF", "HEIC"])
@pytest.mark.parametrize(
    ("matrix", "curve", "codes"),
    [
        (BT2020, pq, (9, 16)),
        (P3, pq, (12, 16)),
        (BT2020, hlg, (9, 18)),
        (P3, srgb, (12, 13)),
        (np.eye(3), srgb, (1, 1)),
        (np.eye(3), srgb, (2, 2)),
    ],
)
def test_colour_tags_are_honoured(kind, matrix, curve, codes):
    coded = (curve(linear(RGB) @ np.transpose(matrix)) * 255).round().astype("u1")
    options = {"quality": 98, "subsampling": "4:4:4", "speed": 10}
    content = bytearray(saved(coded, "AVIF", **options) if kind == "AVIF" else heif(coded))
    struct.pack_into(">HH", content, content.index(b"nclx") + 4, *codes)
    picture = read(bytes(content), 240).rgb
    errors = color.deltaE_ciede2000(color.rgb2lab(picture), color.rgb2lab(RGB))
    for point in (10, 10), (150, 10), (80, 80):
        assert errors[point] < 2
    assert picture[10, 230].min() >= 240


LARGE_AVIF = {
    "turned": lambda: saved(RGB, "AVIF", exif=exif_of(6), speed=10),
    "profile": lambda: saved(RGB, "AVIF", icc_profile=rotated_profile(), speed=10),
    "grey": lambda: saved(GREY, "AVIF", speed=10),
    "alpha": lambda: saved(np.dstack([RGB, GREY]), "AVIF", speed=10),
    "10 bits": lambda: imagecodecs.avif_encode(DEEP >> 6, 90, bitspersample=10, speed=10),
}


@pytest.mark.parametrize("form", LARGE_AVIF)
def test_an_avif_over_pillows_limit_gives_the_same_picture(form, monkeypatch):
    content = LARGE_AVIF[form]()
    expected = read(content, SIDE)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    picture = read(content, SIDE)
    assert np.abs(picture.rgb - expected.rgb.astype(float)).mean() < 1
    assert picture.meta == expected.meta


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_heic_whose_rotation_is_in_exif_alone(orientation):
    tag = struct.pack(">HHIH", Base.Orientation, 3, 1, 1)
    content = heif(RGB, exif=exif_of(1)).replace(tag, tag[:-1] + bytes([orientation]))
    assert difference(content, upright(RGB, orientation)) < 2.5


def test_a_heic_that_a_converter_has_turned_is_not_turned_again():
    tag = struct.pack(">HHIH", Base.Orientation, 3, 1, 1)
    exif = exif_of(1, ExifImageWidth=160, ExifImageHeight=240)
    assert difference(heif(RGB, exif=exif).replace(tag, tag[:-1] + b"\6")) < 2.5


VIDEO = b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(50_000).replace(b"\xff\xd9", b"")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    "tail", [b"", bytes(8) + VIDEO, b"\xff\xd8\xff\xe0", b"\xff\x02SEFT"], ids=len
)
def test_a_jpeg_needs_all_its_pixels_but_no_end_marker(options, tail):
    content = saved(NOISY, "JPEG", **options)
    np.testing.assert_array_equal(read(content[:-2] + tail, SIDE).rgb, read(content, SIDE).rgb)
    # libjpeg takes bytes in a video for the restart markers that it misses.
    for share in () if VIDEO in tail and "restart_marker_rows" in options else (0.5, 0.9):
        with pytest.raises(PictureError, match="truncated"):
            read(content[: int(len(content) * share)] + tail, SIDE)


@pytest.mark.parametrize("last", [False, True])
def test_a_png_with_much_metadata(last, monkeypatch):
    info, limit = PngImagePlugin.PngInfo(), PngImagePlugin.MAX_TEXT_CHUNK
    packet = xmp(photoshop_History="x" * 3 * limit, photoshop_DateCreated="2018-05-06T07:08:09")
    info.add_itxt("XML:com.adobe.xmp", packet.decode(), zip=True)
    info.chunks = [(*info.chunks[0][:2], False)]
    content = saved(RGB, "PNG", pnginfo=info)
    if last:
        start, end = content.index(b"iTXt") - 4, content.index(b"IDAT") - 4
        content = content[:start] + content[end:-12] + content[start:end] + content[-12:]
    assert difference(content) == 0
    assert read(content, SIDE).meta == {"taken": "2018-05-06T07:08:09"}
    monkeypatch.setattr(readers, "MAX_PNG_TEXT", 2 * limit)
    with pytest.raises(PictureError, match="too large: over 2 MiB of metadata"):
        read(content, SIDE)
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


def test_everyday_files_load_no_other_decoder(tmp_path):
    for kind in "JPEG", "PNG", "TIFF":
        (tmp_path / kind).write_bytes(saved(RGB, kind))
    script = (
        "import sys; from blobsql.pictures.decoding import read;"
        "[read(path, 96) for path in sys.argv[1:]]; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()], text=True)
    assert not {"rawpy", "tifffile", "imagecodecs", "pillow_jxl", "pillow_heif"} & {*loaded.split()}


def test_a_decoder_that_was_uninstalled_is_named(tmp_path):
    (tmp_path / "a.jxl").write_bytes(JPEG_XL["lossless"]())
    script = "import sys, blobsql; sys.modules['pillow_jxl'] = None; blobsql.segment(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.jxl"], capture_output=True)
    assert b"PictureError: this JPEG XL file needs the package pillow_jxl" in done.stderr
