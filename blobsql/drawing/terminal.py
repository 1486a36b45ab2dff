"""Print blobs and search results in a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from blobsql.drawing import palette
from blobsql.model.result import blob_ids
from blobsql.text import printable

if TYPE_CHECKING:
    from PIL import Image

    from blobsql.model.arrays import Array
    from blobsql.model.blob import Blob
    from blobsql.model.result import Result


def segmentation(photo: "Image.Image", labels: "Array", blobs: "Sequence[Blob]") -> None:
    """Print a photo beside a map of its blobs. Without colour, print the blobs as letters."""
    from blobsql.drawing import text_map

    console = Console(highlight=False, soft_wrap=True)
    if console.color_system in ("256", "truecolor") and not console.no_color:
        lines = list(_side_by_side(photo, labels, blobs, min(max(console.width // 2 - 1, 8), 60)))
    else:
        lines = [Text(line) for line in text_map.outlines(labels, blobs, 64)]
    for blob in blobs:
        lines.append(Text(text_map.legend(blob)))
        lines[-1].stylize(f"bold {_rgb(palette.color(blob.number - 1))}", 0, 1)
    console.print(Text("\n").join(lines))


def _side_by_side(
    photo: "Image.Image", labels: "Array", blobs: "Sequence[Blob]", width: int
) -> Iterator[Text]:
    """Yield lines that show a photo, at two pixels to a character, beside a map of its blobs."""
    import numpy as np

    from blobsql.drawing import text_map
    from blobsql.pictures import labelmaps

    rows, columns = shape = text_map.grid_shape(labels, width)
    cells = labelmaps.shapes(labels, blobs).on(shape).paint(shape)
    pixels = np.asarray(photo.resize((columns, 2 * rows))).tolist()
    letters = {
        text_map.interior_point(cells == n): text_map.letter(n)
        for n in np.unique(cells).tolist()
        if n
    }
    for row, numbers in enumerate(cells.tolist()):
        line = Text()
        for upper, lower in zip(pixels[2 * row], pixels[2 * row + 1], strict=True):
            line.append("▀", f"{_rgb(upper)} on {_rgb(lower)}")
        line.append("  ")
        for column, number in enumerate(numbers):
            style = f"bold black on {_rgb(palette.color(number - 1))}" if number else ""
            line.append(letters.get((row, column), " "), style)
        yield line


def results(rows: "Sequence[Result]") -> None:
    """Print a line for each result: its score, and each term's score and blobs."""
    if not rows:
        print("No image matches.")
        return
    header = ["rank", "score", "image", *(match["term"] for match in rows[0].matches), "path"]
    table = [header] + [
        [str(row.rank), f"{row.score:.4f}", f"i{row.image_id}"]
        + [
            f"{match['score']:.3f}" + "".join(f" b{x}" for x in blob_ids(match))
            for match in row.matches
        ]
        + [printable(row.path or row.key or "")]
        for row in rows
    ]
    heading, *lines = aligned(table)
    Console().print(Text(heading, "bold"), soft_wrap=True)
    print("\n".join(lines))


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Return a table's rows as lines, with the cells padded into columns. No cell is ever cut."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _rgb(color: Sequence[int]) -> str:
    return "rgb({},{},{})".format(*color)
