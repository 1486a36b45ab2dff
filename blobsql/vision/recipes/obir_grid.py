"""The second paper's phase 2: its features over the middle of the picture, with no segmenting."""

from dataclasses import replace

from blobsql.vision.recipes import obir

RECIPE = replace(
    obir.RECIPE, name="obir_grid", segmenter="grid", parameters={"cells": 1}, cutoff=0.37
)
