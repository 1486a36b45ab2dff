"""Precision-recall plots. Importing this module needs matplotlib."""

import os
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

import numpy as np

from blobsql.errors import SetupError, UsageError
from blobsql.evaluation.metrics import RECALLS, Estimate
from blobsql.text import printable, quoted

try:
    from matplotlib.figure import Figure
except ImportError as error:
    hint = 'Install it with: pip install "blobsql[plots]"'
    raise SetupError("plots need matplotlib", hint=hint) from error

MOST_PANELS = 24
_COLUMNS = 4
_INCHES = 2.7  # for each panel
_LONGEST_NAME = 36
_SUFFIXES = (".png", ".svg", ".pdf")
_DASHES = ("-", "--", "-.", ":")  # so that no line is told by its colour alone


def check_path(path: "str | os.PathLike[str]") -> None:
    """Raise UsageError unless a path is in an existing folder, and ends in .png, .svg or .pdf."""
    if Path(path).suffix.lower() not in _SUFFIXES or not Path(path).parent.is_dir():
        hint = f"Name a file in an existing folder that ends in one of {', '.join(_SUFFIXES)}."
        raise UsageError(f"can't save a plot as {quoted(path, 500)}", hint=hint)


def precision_recall(
    curves: Mapping[str, Mapping[str, Sequence[Estimate]]], path: "str | os.PathLike[str]"
) -> None:
    """Save a panel for each label, with a line and a confidence band for each set."""
    check_path(path)
    rows = ceil(len(curves) / _COLUMNS)
    columns = ceil(len(curves) / rows)
    figure = Figure((columns * _INCHES + 1, rows * _INCHES + 0.7), dpi=110, layout="constrained")
    for place, (label, sets) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for number, points in enumerate(sets.values()):
            mean, low, high = np.array(points, float).T
            (line,) = axes.plot(RECALLS, mean, linestyle=_DASHES[number % len(_DASHES)])
            axes.fill_between(RECALLS, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(title=_display_name(label), xlabel="recall", xlim=(0, 1))
        axes.set_ylim(0, min(axes.get_ylim()[1], 1.02))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("precision", fontsize="medium")
    names = [_display_name(name) for name in sets]
    figure.legend(axes.lines, names, loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(path)


def _display_name(text: str) -> str:
    """Shorten a name, and keep matplotlib from reading it as a formula."""
    return printable(text[:_LONGEST_NAME]).replace("$", r"\$") + "…" * (len(text) > _LONGEST_NAME)
