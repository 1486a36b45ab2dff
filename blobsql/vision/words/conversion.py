"""Convert the text encoder of a Hugging Face checkpoint to the arrays that `TextEncoder` reads.

Only exact or elementwise arithmetic is used, so every machine produces the same bytes, and a
database stores them once.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from blobsql.errors import SetupError
from blobsql.model.arrays import Floats, Ints, Record
from blobsql.vision.words.text_encoder import (
    ACTIVATIONS,
    Architecture,
    LayerNorm,
    Linear,
    TokenRows,
)
from blobsql.vision.words.tokeniser import END_OF_WORD, Tokeniser, pair_keys

_ROWS = 4096  # quantised at a time
_NORMS = {"norm1": "layer_norm1", "norm2": "layer_norm2"}
_MATRICES = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.out_proj",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}


@dataclass(frozen=True)
class Family:
    """Where a type of model keeps its text encoder's weights, and its config's default settings."""

    prefix: str
    head: str
    causal: bool
    start: str | None
    end: str
    pad: str | None
    defaults: Mapping[str, Any]


_FAMILIES = {
    "siglip": Family(
        prefix="text_model",
        head="text_model.head",
        causal=False,
        start=None,
        end="<eos>",
        pad="<pad>",
        defaults={
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "hidden_act": "gelu_pytorch_tanh",
            "layer_norm_eps": 1e-6,
        },
    ),
    "owlvit": Family(
        prefix="owlvit.text_model",
        head="owlvit.text_projection",
        causal=True,
        start="<|startoftext|>",
        end="<|endoftext|>",
        pad=None,
        defaults={
            "num_hidden_layers": 12,
            "num_attention_heads": 8,
            "hidden_act": "quick_gelu",
            "layer_norm_eps": 1e-5,
        },
    ),
}


def converted(folder: Path) -> Iterator[tuple[str, Record]]:
    """Yield the named records of a checkpoint's text encoder."""
    from safetensors import SafetensorError, safe_open

    try:
        config = json.loads((folder / "config.json").read_bytes())
        family = _FAMILIES[config["model_type"]]
        settings = {**family.defaults, **config["text_config"]}
        if (activation := settings["hidden_act"]) not in ACTIVATIONS:
            raise KeyError(activation)
        layers, heads = settings["num_hidden_layers"], settings["num_attention_heads"]
        yield (
            "architecture",
            Architecture(*map(np.array, [family.causal, layers, heads, activation])),
        )
        vocabulary, merges = _vocabulary(folder, family)
        yield "tokeniser", _tokeniser(vocabulary, merges)
        with safe_open(folder / "model.safetensors", "numpy") as file:
            yield "tokens", _tokens(file, family, vocabulary)
            yield from _layers(file, family, layers, settings["layer_norm_eps"])
    except SafetensorError as error:
        hint = "Replace its model.safetensors with a whole copy."
        raise SetupError(f"could not load the model in {folder}", str(error), hint) from error
    except (KeyError, TypeError, ValueError) as error:
        raise SetupError(
            f"the model in {folder} has no text side that blobsql can run",
            f"{type(error).__name__}: {error}",
            "Give a SigLIP 2 or an OWL-ViT model with its tokeniser, in float32 or float16.",
        ) from error


def _vocabulary(folder: Path, family: Family) -> tuple[dict[str, int], list[list[str]]]:
    """Return the ids of the tokens that a text in lower case can have, and the merges in order."""
    if (path := folder / "tokenizer.json").exists():
        model = json.loads(path.read_bytes())["model"]
        vocabulary, merges = model["vocab"], model["merges"]
    else:
        vocabulary = json.loads((folder / "vocab.json").read_bytes())
        merges = (folder / "merges.txt").read_text("utf-8").splitlines()[1:]
    if not family.causal:  # CLIP's capitals stand for bytes
        vocabulary = {x: id for x, id in vocabulary.items() if x == x.lower() or _is_byte(x)}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
    return vocabulary, [pair for pair in pairs if "".join(pair) in vocabulary]


def _is_byte(token: str) -> bool:
    return len(token) == len("<0xFF>") and token.startswith("<0x")


def _tokeniser(vocabulary: dict[str, int], merges: list[list[str]]) -> Tokeniser:
    letters = sorted(x for x in vocabulary if len(x.removesuffix(END_OF_WORD)) == 1 or _is_byte(x))
    letter_ids = np.array([vocabulary[x] for x in letters], np.int32)
    left, right, merged = np.array(
        [(vocabulary[a], vocabulary[b], vocabulary[a + b]) for a, b in merges], np.int32
    ).T
    pairs, ranks = np.unique(pair_keys(left, right), return_index=True)
    return Tokeniser(np.array(letters), letter_ids, pairs, ranks.astype(np.int32), merged)


def _tokens(file: Any, family: Family, vocabulary: dict[str, int]) -> TokenRows:
    table = file.get_slice(f"{family.prefix}.embeddings.token_embedding.weight")

    def rows(ids: Ints) -> Floats:
        first, last = map(int, ids[[0, -1]] if len(ids) else (0, 0))
        return np.asarray(table[first : last + 1][ids - first], np.float32)

    ids = np.array(sorted(vocabulary.values()))
    blocks = [_quantize(rows(run)) for run in np.split(ids, range(_ROWS, len(ids), _ROWS))]
    codes, scale = map(np.concatenate, zip(*blocks, strict=True))
    start, end, pad = (
        rows(np.array([vocabulary[mark]] if mark else [], int))
        for mark in (family.start, family.end, family.pad)
    )
    positions = _read(file, f"{family.prefix}.embeddings.position_embedding.weight")
    return TokenRows(ids, codes, scale, start, end, pad, positions)


def _layers(file: Any, family: Family, layers: int, epsilon: float) -> Iterator[tuple[str, Record]]:
    def norm(name: str) -> LayerNorm:
        scale, bias = _read(file, f"{name}.weight"), _read(file, f"{name}.bias")
        return LayerNorm(scale, bias, np.array(epsilon, np.float32))

    def linear(name: str) -> Linear:
        codes, scale = _quantize(_read(file, f"{name}.weight"))
        biased = f"{name}.bias" in file.keys()  # noqa: SIM118 (it is not a mapping)
        return Linear(codes, scale, _read(file, f"{name}.bias") if biased else np.zeros_like(scale))

    for layer in range(layers):
        source = f"{family.prefix}.encoder.layers.{layer}"
        for ours, theirs in _NORMS.items():
            yield f"{layer}/{ours}", norm(f"{source}.{theirs}")
        for ours, theirs in _MATRICES.items():
            yield f"{layer}/{ours}", linear(f"{source}.{theirs}")
    yield "norm", norm(f"{family.prefix}.final_layer_norm")
    yield "head", linear(family.head)


def _read(file: Any, name: str) -> Floats:
    return np.asarray(file.get_tensor(name), np.float32)


def _quantize(matrix: Floats) -> tuple[Ints, Floats]:
    """Quantise a matrix to signed bytes. Return them with a scale for each row."""
    scale = abs(matrix).max(axis=1).clip(min=1e-30) / 127
    return np.rint(matrix / scale[:, None]).astype(np.int8), scale
