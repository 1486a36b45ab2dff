"""The text encoders and their tokenisers, against `transformers`."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import towers
from blobsql.errors import SetupError, UsageError
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.words.conversion import converted
from blobsql.vision.words.normalization import normalize
from blobsql.vision.words.text_encoder import TextEncoder

torch = pytest.importorskip("torch", reason=towers.REASON)
transformers = pytest.importorskip("transformers", reason=towers.REASON)

PHRASES = ["a photo of a dog.", "a photo of a red car.", "café", "犬"]
TYPED = (
    "dog Photo of skateboarder's we'll it’s 1984 ½ x² #1 ... ! (a) _ - ' <eos> 🐕 👩‍🚒 "
    "Straße İstanbul ΟΔΟΣ собака كلب कुत्ता น้ำ 赤い車 강아지 chó"
)
PIECES = [*TYPED.split(), " ", " "]


class Pair:
    """A checkpoint's text side, as we run it and as `transformers` does."""

    def __init__(self, folder, tokeniser, tolerance):
        self.tower = TextEncoder(dict(converted(folder)))
        self.folder, self.tokeniser, self.tolerance = folder, tokeniser, tolerance

    def tokens(self, text):
        return self.tokeniser.encode(text, add_special_tokens=False, split_special_tokens=True)

    @torch.no_grad()
    def outputs(self, texts):
        ids = [self.tokeniser.encode(text) for text in texts]
        if "siglip" in str(self.folder):
            model = transformers.SiglipTextModel.from_pretrained(self.folder)
            return model(torch.tensor([x + [0] * (64 - len(x)) for x in ids])).pooler_output.numpy()
        model = transformers.OwlViTForObjectDetection.from_pretrained(self.folder).owlvit
        states = [model.text_model(torch.tensor([x])).pooler_output for x in ids]
        return model.text_projection(torch.cat(states)).numpy()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return towers.write(tmp_path_factory.mktemp("towers"))


@pytest.fixture(
    scope="module", params=["tiny model", "tiny detector", "real model", "real detector"]
)
def pair(request, tiny):
    """The first run downloads the real ones."""
    size, role = request.param.split()
    if size == "tiny":
        return Pair(Path(tiny[role]), transformers.AutoTokenizer.from_pretrained(tiny[role]), 1e-4)
    real = Checkpoint.pinned(towers.real("objects").model, role)
    # By name, because `transformers` needs a tokenizer_config.json that blobsql doesn't download.
    tokeniser = transformers.AutoTokenizer.from_pretrained(real.name, revision=real.revision)
    # Weights of one byte move an embedding by 2%, and OWL-ViT's by 5% in scripts that it never saw.
    tolerance = {"model": 0.03, "detector": 0.06}[role]
    return Pair(real.folder, tokeniser, tolerance)


def test_outputs_are_those_of_transformers(pair):
    ours = np.array([pair.tower.output(pair.tower.tokens(text)) for text in PHRASES])
    theirs = pair.outputs(PHRASES)
    errors = np.linalg.norm(ours - theirs, axis=1)
    assert (errors < pair.tolerance * np.linalg.norm(theirs, axis=1)).all()
    # All phrases' embeddings have much in common, so the error must be small beside their gaps too.
    assert errors.max() < 0.1 * np.linalg.norm(theirs - np.roll(theirs, 1, axis=0), axis=1).min()


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.characters(categories="LMNPS"), max_size=12))
@example(PIECES)
def test_tokens_are_those_of_transformers(pair, pieces):
    text = normalize("a " + "".join(pieces).replace("▁", ""))
    assert pair.tower.tokens(text) == pair.tokens(text)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("  A Red\tCar\r\n", "a red car"),
        ("red\u00a0car\u3000", "red car"),
        ("\ufeffskate\u00adboard\u200b\u200e", "skateboard"),
        ("cafe\u0301", "café"),
        ("a child’s ﬁsh", "a child's fish"),
        ("ＴＶ ﾊﾞｽ", "tv バス"),
        ("น้ำ", "น้ำ"),
        ("👩\u200d🚒", "👩\u200d🚒"),
    ],
)
def test_a_phrase_has_one_spelling(typed, meant):
    assert normalize(typed) == meant


@pytest.mark.parametrize(
    ("phrase", "message"),
    [
        (" \u200b", "is empty"),
        ("a\0b", "not text"),
        ("\ud800", "not text"),
        ("a" * 501, "501 char"),
    ],
)
def test_what_is_no_phrase_is_refused(phrase, message):
    with pytest.raises(UsageError, match=message):
        normalize(phrase)


def test_a_model_of_another_kind_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "dinov2"}))
    with pytest.raises(SetupError, match=r"no text side(.|\n)*dinov2"):
        dict(converted(tmp_path))
