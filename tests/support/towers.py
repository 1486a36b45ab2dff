"""Models for tests: small untrained ones for those that need words but not their sense."""

import json

import pytest

import blobsql
from blobsql.store import catalog, schema
from blobsql.vision import recipes, segmenters

REASON = 'needs the semantic extra: pip install ".[semantic]"'
# Each of these is one token. Any other word takes a token for each letter, or thereabouts.
WORDS = "a photo of red green blue yellow dog cat cow car ball disc square sky grass"
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def write(folder, seed=0):
    """Save both models under a folder, and return the `objects` recipe's options that name them."""
    torch = pytest.importorskip("torch", reason=REASON)
    torch.manual_seed(seed)
    return {"model": str(_siglip(folder / "siglip")), "detector": str(_owl(folder / "owl"))}


def real(name):
    """Return a recipe with its default models, or skip the test if they can't be fetched."""
    try:
        return segmenters.prepare(recipes.find(name))
    except blobsql.SetupError as error:
        if not error.message.startswith("could not fetch"):
            raise
        pytest.skip(error.message)


def first_version(db, recipe):
    """Return a recipe as 0.2.0 stored it, with the settings that the upgrade then gives it."""
    fields = json.loads(recipe.to_json()) | {"version": 1}
    del fields["settings"]
    fields["image_weights"].pop("scene", None)
    fields["model"].pop("dimensions", None)
    with db.connection.transaction(force_rollback=True):
        sql = "INSERT INTO blobsql.collection (name, recipe, frozen) VALUES ('first', %s, %s)"
        db.connection.execute(sql, [json.dumps(fields), recipe.frozen])
        db.connection.execute((schema.SQL / "migrations/3/2-recipe-settings.sql").read_text())
        return catalog.stored_recipe(db.session, "first")


def _siglip(folder):
    from transformers import GemmaTokenizer, SiglipConfig, SiglipModel

    marks = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
    letters = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁.Aabcdefghijklmnopqrstuvwxyzé犬"]
    vocabulary, merges = _learned(marks + letters, [["▁", *word] for word in WORDS.split()])
    GemmaTokenizer(vocabulary, merges, add_eos_token=True).save_pretrained(folder)
    text = {"vocab_size": len(vocabulary), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = SiglipConfig(text_config=SIZES | text, vision_config=SIZES)
    return _saved(SiglipModel(config), folder, {"height": 224, "width": 224})


def _owl(folder):
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection

    letters = [x + end for end in ("", "</w>") for x in sorted(ByteLevel.alphabet())]
    vocabulary, merges = _learned(
        letters, [[*word[:-1], word[-1] + "</w>"] for word in WORDS.split()]
    )
    start, end = len(vocabulary), len(vocabulary) + 1
    vocabulary |= {"<|startoftext|>": start, "<|endoftext|>": end}
    CLIPTokenizer(vocabulary, merges).save_pretrained(folder)
    text = {"vocab_size": len(vocabulary), "bos_token_id": start, "eos_token_id": end}
    config = OwlViTConfig(
        text_config=SIZES | text,
        vision_config=SIZES | {"image_size": 256},
        projection_dim=SIZES["hidden_size"],
    )
    return _saved(OwlViTForObjectDetection(config), folder, [256, 256])


def _learned(letters, words):
    """Return a vocabulary, and merges that build each word from its start."""
    merges = [("".join(word[:n]), word[n]) for word in words for n in range(1, len(word))]
    merges = sorted(set(merges), key=lambda pair: (-len(pair[0]), pair))
    return {x: id for id, x in enumerate([*letters, *map("".join, merges)])}, merges


def _saved(model, folder, size):
    for name, parameter in model.named_parameters():
        # A new model's biases are 0 and its scales 1, which would hide a mistake in reading them.
        weights = parameter.data.normal_(float("norm" in name and "weight" in name), 0.15)
        if "q_proj" in name:
            weights *= 4  # attention that is spread evenly would drown a phrase in its padding
        if weights.ndim == 2:  # so that rounding to bytes changes nothing
            step = weights.abs().amax(dim=1, keepdim=True) / 127
            weights.div_(step).round_().mul_(step)
    model.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": size}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
