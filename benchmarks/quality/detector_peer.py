"""OWL-ViT itself, in float32 through transformers."""

from functools import cached_property

import numpy as np
import torch
from PIL import Image
from transformers import AutoProcessor, OwlViTForObjectDetection

from blobsql.vision import recipes

PROMPT = "a photo of a {}."


class Detector:
    """Scores boxes for some `classes`, and keeps each photo's outputs in `memory`."""

    def __init__(self, classes, memory):
        self.classes, self.memory = classes, memory

    @cached_property
    def _loaded(self):
        name = recipes.find("objects").model["detector"]
        processor = AutoProcessor.from_pretrained(name)
        model = OwlViTForObjectDetection.from_pretrained(name)
        tokens = processor(
            text=[PROMPT.format(x) for x in self.classes], padding=True, return_tensors="pt"
        )
        texts = model.owlvit.text_projection(model.owlvit.text_model(**tokens).pooler_output)
        return processor, model, texts

    @torch.no_grad()
    def _run(self, path):
        processor, model, texts = self._loaded
        pixels = processor(images=Image.open(path).convert("RGB"), return_tensors="pt").pixel_values
        grid, _ = model.image_embedder(pixels)
        centres, sizes = np.hsplit(model.box_predictor(grid.flatten(1, 2), grid)[0].numpy(), 2)
        logits, _ = model.class_predictor(grid.flatten(1, 2), texts[None])
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
        return boxes, dict(zip(self.classes, logits[0].sigmoid().numpy().T, strict=True))

    def __call__(self, path):
        """Return a photo's boxes, (576, 4) in 0..1, and their scores by class."""
        if (key := f"boxes {path}") not in self.memory:
            self.memory[key] = self._run(path)
        return self.memory[key]
