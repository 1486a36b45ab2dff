"""Pictures of blobs and of results."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from blobsql.drawing import letters, palette
from blobsql.model.arrays import Bytes
from blobsql.model.blob import Blob

if TYPE_CHECKING:
    from blobsql.model.image import StoredImage
    from blobsql.model.result import Result

Color = tuple[int, int, int]

_PAPER, _INK, _FAINT = (22, 24, 29), (236, 238, 242), (150, 156, 168)
_TILE, _LARGE, _GAP, _LINE, _COLUMNS = (288, 216), (640, 640), 16, 19, 4
_MOST_TERMS = 8  # listed under each result


def photo_of(image: "StoredImage") -> Image.Image:
    return Image.open(io.BytesIO(image.thumbnail)).convert("RGB")


def segmentation(photo: Image.Image, labels: Bytes, blobs: Sequence[Blob]) -> Image.Image:
    """Draw a picture with every blob outlined and named, and a legend."""
    names = {x.number: f"b{x.id}" if x.id else letters.letter(x.number) for x in blobs}
    marks = {number: (name, palette.color(number - 1)) for number, name in names.items()}
    tile = _outlined(photo, labels, marks, _LARGE)
    height = max(tile.height, len(blobs) * _LINE)
    sheet = Image.new("RGB", (tile.width + 340, height + 2 * _GAP), _PAPER)
    sheet.paste(tile, (_GAP, _GAP))
    draw = ImageDraw.Draw(sheet)
    for line, blob in enumerate(blobs):
        name, color = marks[blob.number]
        at = (tile.width + 2 * _GAP, _GAP + line * _LINE)
        _entry(draw, at, color, f"{name}   {blob.area:.0%}   {letters.colors(blob)}", 290)
    return sheet


def results(query: str, rows: "Sequence[Result]", images: "Sequence[StoredImage]") -> Image.Image:
    """Draw results in a grid. Each term has a colour, for its blobs and for its score."""
    columns = max(min(len(rows), _COLUMNS), 2)
    width = columns * (_TILE[0] + _GAP) + _GAP
    heading = textwrap.wrap(query, width // 10, max_lines=4, placeholder=" ...")
    top = 2 * _GAP + 24 * len(heading)
    terms = min(len(rows[0].matches), _MOST_TERMS) if rows else 0
    pitch = _TILE[1] + (1 + terms) * _LINE + 8 + _GAP
    sheet = Image.new("RGB", (width, top + max(-(-len(rows) // columns) * pitch, 40)), _PAPER)
    draw = ImageDraw.Draw(sheet)
    for number, line in enumerate(heading):
        _write(draw, (_GAP, _GAP + 24 * number), line, _INK, width - 2 * _GAP, 18)
    if not rows:
        _write(draw, (_GAP, top), "No image matches.", _FAINT, width)

    for place, (row, image) in enumerate(zip(rows, images, strict=True)):
        x, y = _GAP + place % columns * (_TILE[0] + _GAP), top + place // columns * pitch
        tile = _outlined(photo_of(image), image.labels, _marks(row, image), _TILE)
        sheet.paste(tile, (x + (_TILE[0] - tile.width) // 2, y + _TILE[1] - tile.height))
        y += _TILE[1] + 6
        name = (row.path or "").rpartition("/")[2]
        _write(
            draw, (x, y), f"{row.rank}.  {row.score:.3f}   i{row.image_id}  {name}", _INK, _TILE[0]
        )
        for term, match in enumerate(row.matches[:terms]):
            words = f"{match['score']:.3f}  {match['term']}"
            _entry(draw, (x, y + (term + 1) * _LINE), palette.color(term), words, _TILE[0])
    return sheet


def _marks(row: "Result", image: "StoredImage") -> dict[int, tuple[str, Color]]:
    """Mark each matching blob in the colour of the term that it scores best for."""
    numbers = {blob.id: blob.number for blob in image.blobs}
    return {
        numbers[blob]: (f"b{blob}", palette.color(term))
        for term, match in sorted(enumerate(row.matches), key=lambda pair: pair[1]["score"])
        for blob in (match["blob_id"], match.get("other_blob_id"))
        if blob
    }


def _outlined(
    photo: Image.Image, labels: Bytes, marks: Mapping[int, tuple[str, Color]], box: tuple[int, int]
) -> Image.Image:
    scale = min(box[0] / photo.width, box[1] / photo.height)
    size = max(round(photo.width * scale), 1), max(round(photo.height * scale), 1)
    bright = photo.resize(size, Image.Resampling.LANCZOS)
    tile = bright.point(lambda level: level * 0.55) if marks else bright
    for number, (_, color) in marks.items():
        mask = Image.fromarray((labels == number) * np.uint8(255)).resize(size)
        tile.paste(color, mask=mask.point(lambda level: 255 * (level > 127)))
        tile.paste(bright, mask=_eroded(mask))
    draw = ImageDraw.Draw(tile)
    for number, (name, color) in marks.items():
        row, column = letters.heart(labels == number)
        x = np.clip((column + 0.5) * scale, 4 * len(name) + 4, size[0] - 4 * len(name) - 4)
        at = (float(x), float(np.clip((row + 0.5) * scale, 10, size[1] - 10)))
        left, top, right, bottom = draw.textbbox(at, name, _font(13), anchor="mm")
        draw.rounded_rectangle((left - 4, top - 3, right + 4, bottom + 3), 4, color)
        draw.text(at, name, _PAPER, _font(13), anchor="mm")
    return tile


def _eroded(mask: Image.Image) -> Image.Image:
    """Return a mask less two pixels all round, the picture's edge included."""
    framed = mask.point(lambda level: 255 * (level > 127))
    framed = framed.crop((-2, -2, mask.width + 2, mask.height + 2))
    inner = framed.filter(ImageFilter.BoxBlur(2)).point(lambda level: 255 * (level > 230))
    return inner.crop((2, 2, mask.width + 2, mask.height + 2))


def _entry(
    draw: ImageDraw.ImageDraw, at: tuple[int, int], color: Color, words: str, width: int
) -> None:
    draw.rounded_rectangle((at[0], at[1] + 3, at[0] + 10, at[1] + 13), 2, color)
    _write(draw, (at[0] + 17, at[1]), words, _FAINT, width - 17)


def _write(
    draw: ImageDraw.ImageDraw,
    at: tuple[int, int],
    words: str,
    color: Color,
    width: int,
    size: int = 13,
) -> None:
    # Pillow's own font has little beyond ASCII, so accents go and other letters become "?".
    plain = "".join(x for x in normalize("NFKD", words[:200]) if not "\u0300" <= x <= "\u036f")
    plain = "".join(x if " " <= x <= "~" else "?" for x in plain)
    while len(plain) > 4 and draw.textlength(plain, _font(size)) > width:
        plain = plain[:-5] + "..."
    draw.text(at, plain, color, _font(size))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
