"""Draw sheets: a photo with its blobs outlined, or a contact sheet of search results."""

import io
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from blobsql.drawing import palette, text_map
from blobsql.model.arrays import Array, Mask
from blobsql.model.blob import Blob
from blobsql.model.image import StoredImage
from blobsql.model.result import Result, blob_ids
from blobsql.pictures import labelmaps, thumbnails

Color = tuple[int, int, int]

_BACKGROUND, _TEXT, _DIM_TEXT = (22, 24, 29), (236, 238, 242), (150, 156, 168)
_COLUMNS = 4
_MAX_TERMS = 8  # listed under each result
_MIN_OUTLINED_SCORE = 0.1  # a term that scores less found nothing, and its best blob is a speck
_MAX_BLOBS = 100  # listed beside a picture

# Sizes, in pixels.
_TILE = (288, 216)  # a result's photo
_LARGE = (640, 640)  # a photo shown alone
_GAP = 16
_LINE_HEIGHT = 19
_OUTLINE_WIDTH = 2
_DASH = 5  # where two outlines coincide, they alternate in dashes of this length
_TAG_HEIGHT = 17


class _Mark(NamedTuple):
    """A blob to outline, with its colour and the text of its name tag."""

    blob: Blob
    color: Color
    tag: str


def photo_of(image: StoredImage) -> Image.Image:
    """Decode a stored image's thumbnail."""
    return Image.open(io.BytesIO(image.thumbnail)).convert("RGB")


def segmentation(photo: Image.Image, labels: Array, blobs: Sequence[Blob]) -> Image.Image:
    """Draw a picture with every blob outlined and named, and a legend."""
    marks, lines = [], []
    for blob in blobs:
        name = f"b{blob.id}" if blob.id else text_map.letter(blob.number)
        color = palette.color(blob.number - 1)
        marks.append(_Mark(blob, color, f"{name} {blob.label}" if blob.label else name))
        lines.append((color, f"{name}  {text_map.summary(blob)}"))
    tile, lines = _outlined(photo, labels, marks, _LARGE), lines[:_MAX_BLOBS]
    if unlisted := len(marks) - len(lines):
        lines.append((_BACKGROUND, f"and {unlisted:,} smaller ones"))
    height = max(tile.height, len(lines) * _LINE_HEIGHT)
    sheet = Image.new("RGB", (tile.width + 420, height + 2 * _GAP), _BACKGROUND)
    sheet.paste(tile, (_GAP, _GAP))
    draw = ImageDraw.Draw(sheet)
    for line, (color, text) in enumerate(lines):
        _draw_legend_line(
            draw, (tile.width + 2 * _GAP, _GAP + line * _LINE_HEIGHT), color, text, 370
        )
    return thumbnails.with_own_mark(sheet)


def results(query: str, rows: Sequence[Result], images: Sequence[StoredImage]) -> Image.Image:
    """Draw results in a grid. Each term has a colour, for its blobs and for its score."""
    columns = max(min(len(rows), _COLUMNS), 2)
    width = columns * (_TILE[0] + _GAP) + _GAP
    heading = textwrap.wrap(query, width // 10, max_lines=4, placeholder=" ...")
    top = 2 * _GAP + 24 * len(heading)
    terms = min(len(rows[0].matches), _MAX_TERMS) if rows else 0
    row_height = _TILE[1] + (1 + terms) * _LINE_HEIGHT + 8 + _GAP
    sheet = Image.new(
        "RGB", (width, top + max(-(-len(rows) // columns) * row_height, 40)), _BACKGROUND
    )
    draw = ImageDraw.Draw(sheet)
    for number, line in enumerate(heading):
        _draw_text(draw, (_GAP, _GAP + 24 * number), line, _TEXT, width - 2 * _GAP, 18)
    if not rows:
        _draw_text(draw, (_GAP, top), "No image matches.", _DIM_TEXT, width)

    for index, (row, image) in enumerate(zip(rows, images, strict=True)):
        x, y = _GAP + index % columns * (_TILE[0] + _GAP), top + index // columns * row_height
        tile = _outlined(photo_of(image), image.labels, _marks(row, image), _TILE)
        sheet.paste(tile, (x + (_TILE[0] - tile.width) // 2, y + _TILE[1] - tile.height))
        y += _TILE[1] + 6
        name = (row.path or row.key or "").rpartition("/")[2]
        _draw_text(
            draw, (x, y), f"{row.rank}.  {row.score:.3f}   i{row.image_id}  {name}", _TEXT, _TILE[0]
        )
        for term, match in enumerate(row.matches[:terms]):
            text = f"{match['score']:.3f}  {match['term']}"
            _draw_legend_line(
                draw, (x, y + (term + 1) * _LINE_HEIGHT), palette.color(term), text, _TILE[0]
            )
    return thumbnails.with_own_mark(sheet)


def _marks(row: Result, image: StoredImage) -> list[_Mark]:
    """Return a result's matching blobs, each in the colour of its highest-scoring term."""
    colors = {
        blob: palette.color(term)
        for term, match in sorted(enumerate(row.matches), key=lambda pair: pair[1]["score"])
        for blob in blob_ids(match)
        if match["score"] >= _MIN_OUTLINED_SCORE
    }
    return [_Mark(x, colors[x.id], f"b{x.id}") for x in image.blobs if x.id in colors]


def _outlined(
    photo: Image.Image, labels: Array, marks: Sequence[_Mark], box: tuple[int, int]
) -> Image.Image:
    """Fit a photo into `box`, outline and tag the marked blobs, and dim the rest of it."""
    scale = min(box[0] / photo.width, box[1] / photo.height)
    size = max(round(photo.width * scale), 1), max(round(photo.height * scale), 1)
    bright = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    pixels = (bright * (0.55 if marks else 1)).astype(np.uint8)
    drawn, dashes = np.zeros(size[::-1], bool), np.indices(size[::-1]).sum(axis=0) // _DASH % 2 == 0
    topmost, corners = np.zeros(size[::-1], np.uint16), []
    for number, mark in enumerate(marks, 1):
        mask = _mask(labels, mark.blob, size)
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        core = mask = mask[window]
        for _ in range(_OUTLINE_WIDTH):
            core = text_map.eroded(core)
        np.copyto(pixels[window], bright[window], where=(core & ~drawn[window])[..., None])
        outline = mask & ~core & ~(drawn[window] & dashes[window])
        pixels[window][outline] = mark.color
        drawn[window] |= outline
        topmost[window][mask] = number
        corners.append((int(columns[0]), int(rows[0])))
    tile = Image.fromarray(pixels)
    _draw_tags(tile, marks, corners, topmost)
    return tile


def _mask(labels: Array, blob: Blob, size: tuple[int, int]) -> Mask:
    """Return a blob's mask at `size`, (width, height)."""
    if blob.mask is None:  # It comes from the small label map, so smooth its edges.
        smooth = Image.fromarray((labels == blob.number) * np.uint8(255)).resize(size)
        if (mask := np.asarray(smooth) > 127).any():
            return mask
    return labelmaps.mask(labels, blob, size[::-1])


def _draw_tags(
    tile: Image.Image, marks: Sequence[_Mark], corners: Sequence[tuple[int, int]], topmost: Array
) -> None:
    """Draw the name tags: deep inside large masks, and above boxes and small blobs.

    A tag is left out if it would cover a small blob or another tag. `corners` has each mark's top
    left corner, and `topmost` the 1-based number of the last mark drawn at each pixel.
    """
    small = np.bincount(topmost.ravel(), minlength=len(marks) + 1) < (3 * _TAG_HEIGHT) ** 2
    draw, taken = ImageDraw.Draw(tile), small[topmost] & (topmost > 0)
    for number, (mark, (left, top)) in enumerate(zip(marks, corners, strict=True), 1):
        text = _truncated(mark.tag, 140, 12)
        width, top = round(_font(12).getlength(text)) + 8, top - _TAG_HEIGHT
        if mark.blob.mask != b"" and not small[number]:
            row, column = text_map.interior_point(topmost == number, step=4)
            left, top = column - width // 2, row - _TAG_HEIGHT // 2
        x = max(min(left, tile.width - width), 0)
        for shift in (0, -_TAG_HEIGHT, _TAG_HEIGHT):
            y = max(min(top + shift, tile.height - _TAG_HEIGHT), 0)
            if not (spot := taken[y : y + _TAG_HEIGHT, x : x + width]).any():
                spot[:] = True
                draw.rounded_rectangle((x, y, x + width - 1, y + _TAG_HEIGHT - 1), 3, mark.color)
                draw.text((x + 4, y + _TAG_HEIGHT // 2), text, _BACKGROUND, _font(12), anchor="lm")
                break


def _draw_legend_line(
    draw: ImageDraw.ImageDraw, at: tuple[int, int], color: Color, text: str, width: int
) -> None:
    """Draw a line of a legend: a colour swatch, then text."""
    draw.rounded_rectangle((at[0], at[1] + 3, at[0] + 10, at[1] + 13), 2, color)
    _draw_text(draw, (at[0] + 17, at[1]), text, _DIM_TEXT, width - 17)


def _draw_text(
    draw: ImageDraw.ImageDraw,
    at: tuple[int, int],
    text: str,
    color: Color,
    width: int,
    size: int = 13,
) -> None:
    draw.text(at, _truncated(text, width, size), color, _font(size))


def _truncated(text: str, width: int, size: int) -> str:
    """Return text in ASCII, shortened to fit `width` pixels at a font `size`."""
    # Pillow's own font has little beyond ASCII, so accents go and other letters become "?".
    plain = "".join(x for x in normalize("NFKD", text[:200]) if not "\u0300" <= x <= "\u036f")
    plain = "".join(x if " " <= x <= "~" else "?" for x in plain)
    while len(plain) > 4 and _font(size).getlength(plain) > width:
        plain = plain[:-5] + "..."
    return plain


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
