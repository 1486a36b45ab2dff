"""Pictures of blobs and of results."""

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

_PAPER, _INK, _FAINT = (22, 24, 29), (236, 238, 242), (150, 156, 168)
_TILE, _LARGE, _GAP, _LINE, _COLUMNS = (288, 216), (640, 640), 16, 19, 4
_MOST_TERMS = 8  # listed under each result
_MOST_BLOBS = 100  # listed beside a picture
_THICKNESS, _DASH, _TAG = 2, 5, 17  # of an outline, of a dash where two coincide, and of a name


class _Mark(NamedTuple):
    blob: Blob
    color: Color
    tag: str


def photo_of(image: StoredImage) -> Image.Image:
    return Image.open(io.BytesIO(image.thumbnail)).convert("RGB")


def segmentation(photo: Image.Image, labels: Array, blobs: Sequence[Blob]) -> Image.Image:
    """Draw a picture with every blob outlined and named, and a legend."""
    marks, lines = [], []
    for blob in blobs:
        name = f"b{blob.id}" if blob.id else text_map.letter(blob.number)
        color = palette.color(blob.number - 1)
        marks.append(_Mark(blob, color, f"{name} {blob.label}" if blob.label else name))
        lines.append((color, f"{name}  {text_map.facts(blob)}"))
    tile, lines = _outlined(photo, labels, marks, _LARGE), lines[:_MOST_BLOBS]
    if unlisted := len(marks) - len(lines):
        lines.append((_PAPER, f"and {unlisted:,} smaller ones"))
    height = max(tile.height, len(lines) * _LINE)
    sheet = Image.new("RGB", (tile.width + 420, height + 2 * _GAP), _PAPER)
    sheet.paste(tile, (_GAP, _GAP))
    draw = ImageDraw.Draw(sheet)
    for line, (color, words) in enumerate(lines):
        _entry(draw, (tile.width + 2 * _GAP, _GAP + line * _LINE), color, words, 370)
    return thumbnails.marked(sheet)


def results(query: str, rows: Sequence[Result], images: Sequence[StoredImage]) -> Image.Image:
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
        name = (row.path or row.key or "").rpartition("/")[2]
        _write(
            draw, (x, y), f"{row.rank}.  {row.score:.3f}   i{row.image_id}  {name}", _INK, _TILE[0]
        )
        for term, match in enumerate(row.matches[:terms]):
            words = f"{match['score']:.3f}  {match['term']}"
            _entry(draw, (x, y + (term + 1) * _LINE), palette.color(term), words, _TILE[0])
    return thumbnails.marked(sheet)


def _marks(row: Result, image: StoredImage) -> list[_Mark]:
    """Mark each matching blob in the colour of the term that it scores best for."""
    colors = {
        blob: palette.color(term)
        for term, match in sorted(enumerate(row.matches), key=lambda pair: pair[1]["score"])
        for blob in blob_ids(match)
        if match["score"] > 0
    }
    return [_Mark(x, colors[x.id], f"b{x.id}") for x in image.blobs if x.id in colors]


def _outlined(
    photo: Image.Image, labels: Array, marks: Sequence[_Mark], box: tuple[int, int]
) -> Image.Image:
    """Dim all but the marked blobs, outline each, and name those whose names find room."""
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
        for _ in range(_THICKNESS):
            core = text_map.inner(core)
        np.copyto(pixels[window], bright[window], where=(core & ~drawn[window])[..., None])
        outline = mask & ~core & ~(drawn[window] & dashes[window])
        pixels[window][outline] = mark.color
        drawn[window] |= outline
        topmost[window][mask] = number
        corners.append((int(columns[0]), int(rows[0])))
    tile = Image.fromarray(pixels)
    _tag(tile, marks, corners, topmost)
    return tile


def _mask(labels: Array, blob: Blob, size: tuple[int, int]) -> Mask:
    if blob.mask is None:  # known only at the working size, whose steps are smoothed
        smooth = Image.fromarray((labels == blob.number) * np.uint8(255)).resize(size)
        if (mask := np.asarray(smooth) > 127).any():
            return mask
    return labelmaps.mask(labels, blob, size[::-1])


def _tag(
    tile: Image.Image, marks: Sequence[_Mark], corners: Sequence[tuple[int, int]], topmost: Array
) -> None:
    """Put tags deep inside large masks, and above other blobs, but never on a small blob."""
    small = np.bincount(topmost.ravel(), minlength=len(marks) + 1) < (3 * _TAG) ** 2
    draw, taken = ImageDraw.Draw(tile), small[topmost] & (topmost > 0)
    for number, (mark, (left, top)) in enumerate(zip(marks, corners, strict=True), 1):
        words = _fitted(mark.tag, 140, 12)
        width, top = round(_font(12).getlength(words)) + 8, top - _TAG
        if mark.blob.mask != b"" and not small[number]:
            row, column = text_map.heart(topmost == number, step=4)
            left, top = column - width // 2, row - _TAG // 2
        x = max(min(left, tile.width - width), 0)
        for shift in (0, -_TAG, _TAG):
            y = max(min(top + shift, tile.height - _TAG), 0)
            if not (spot := taken[y : y + _TAG, x : x + width]).any():
                spot[:] = True
                draw.rounded_rectangle((x, y, x + width - 1, y + _TAG - 1), 3, mark.color)
                draw.text((x + 4, y + _TAG // 2), words, _PAPER, _font(12), anchor="lm")
                break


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
    draw.text(at, _fitted(words, width, size), color, _font(size))


def _fitted(words: str, width: int, size: int) -> str:
    # Pillow's own font has little beyond ASCII, so accents go and other letters become "?".
    plain = "".join(x for x in normalize("NFKD", words[:200]) if not "\u0300" <= x <= "\u036f")
    plain = "".join(x if " " <= x <= "~" else "?" for x in plain)
    while len(plain) > 4 and _font(size).getlength(plain) > width:
        plain = plain[:-5] + "..."
    return plain


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
