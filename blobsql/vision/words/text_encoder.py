"""The text encoder of SigLIP 2 or OWL-ViT: a transformer in numpy, over memory-mapped weights.

Matrices are stored at one byte for each weight, and converted to floats a few rows at a time. Those
rows stay in the processor's cache, and no backend holds a private copy of the model.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Array, Floats, Ints, Record
from blobsql.vision.words.tokeniser import Tokeniser

# Each activation is x·(1 + tanh(f(x))) / 2, for one of these f.
ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "gelu_pytorch_tanh": lambda x: x * (0.7978845608 + 0.0356774081 * x * x),
    "quick_gelu": lambda x: 0.851 * x,
}
_MATRICES = ("query", "key", "value", "out", "up", "down")
_BLOCK_ROWS = 128  # rows of a matrix that are converted to floats at once


class Architecture(NamedTuple):
    """The encoder's settings, as 0-d arrays. OWL-ViT uses CLIP's `causal` attention mask."""

    causal: Array
    layers: Array
    heads: Array
    activation: Array


class TokenRows(NamedTuple):
    """The token embedding table. The row of each of `ids` is its `codes` × its `scale`.

    `start`, `end` and `pad` hold a special token's row, or no row. They are not quantised: SigLIP's
    have a few huge entries and fill most positions, so quantising them would triple its error.
    """

    ids: Ints
    codes: Ints
    scale: Floats
    start: Floats
    end: Floats
    pad: Floats
    positions: Floats


class Linear(NamedTuple):
    """A matrix whose rows are `codes` × `scale`, and a bias."""

    codes: Array
    scale: Floats
    bias: Floats

    def __call__(self, state: Floats) -> Floats:
        columns = np.ascontiguousarray(state.T)
        sums = np.empty((len(self.codes), len(state)), np.float32)
        for start in range(0, len(sums), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            np.matmul(self.codes[rows].astype(np.float32), columns, out=sums[rows])
        result: Floats = sums.T
        result *= self.scale
        result += self.bias
        return result


class LayerNorm(NamedTuple):
    scale: Floats
    bias: Floats
    epsilon: Floats

    def __call__(self, state: Floats) -> Floats:
        centred = state - state.mean(axis=1, keepdims=True)
        spread = np.sqrt(state.var(axis=1, keepdims=True) + self.epsilon)
        normed: Floats = centred / spread * self.scale + self.bias
        return normed


class TextEncoder:
    """Embeds a text as the final state of its last token, which for SigLIP is padding."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self._records = records
        self._architecture = Architecture(*records["architecture"])
        self._tokeniser = Tokeniser(*records["tokeniser"])
        self._tokens = rows = TokenRows(*records["tokens"])
        self.max_tokens = len(rows.positions) - len(rows.start) - len(rows.end)

    def tokens(self, text: str) -> list[int]:
        """Return the tokens of a normalised text. The encoder takes up to `max_tokens` of them."""
        encode = self._tokeniser.words if self._architecture.causal else self._tokeniser.sentence
        return encode(text)

    def output(self, tokens: list[int], check_cancel: Callable[[], None] = lambda: None) -> Floats:
        """Return the embedding of a text's tokens, calling `check_cancel` before each layer."""
        state, last = self._embed(tokens), int(self._architecture.layers) - 1
        for layer in range(last + 1):
            check_cancel()
            state = self._layer(state, layer, slice(-1 if layer == last else 0, None))
        norm, head = LayerNorm(*self._records["norm"]), Linear(*self._records["head"])
        embedding: Floats = head(norm(state))[0]
        return embedding

    def _embed(self, tokens: list[int]) -> Floats:
        table = self._tokens
        rows = table.ids.searchsorted(tokens)
        text = table.codes[rows] * table.scale[rows, None]
        padding = table.pad.repeat(self.max_tokens - len(tokens), axis=0)
        state: Floats = np.vstack([table.start, text, table.end, padding])
        return state + table.positions[: len(state)]

    def _layer(self, state: Floats, layer: int, wanted: slice) -> Floats:
        """Run one layer, and return the new state of only the `wanted` tokens."""
        linear = {name: Linear(*self._records[f"{layer}/{name}"]) for name in _MATRICES}
        first, second = (LayerNorm(*self._records[f"{layer}/norm{n}"]) for n in (1, 2))
        state = state[wanted] + self._attention(first(state), linear, wanted)
        hidden = linear["up"](second(state))
        hidden *= 0.5 + 0.5 * np.tanh(ACTIVATIONS[str(self._architecture.activation)](hidden))
        return state + linear["down"](hidden)

    def _attention(self, state: Floats, linear: dict[str, Linear], wanted: slice) -> Floats:
        queries, keys, values = (
            linear[name](x).reshape(len(x), int(self._architecture.heads), -1).swapaxes(0, 1)
            for name, x in [("query", state[wanted]), ("key", state), ("value", state)]
        )
        logits = queries @ keys.swapaxes(1, 2) * keys.shape[2] ** -0.5
        if self._architecture.causal:
            logits[:, ~np.tri(len(state), dtype=bool)[wanted]] = -np.inf
        shares = np.exp(logits - logits.max(axis=2, keepdims=True))
        mixed = shares @ values / shares.sum(axis=2, keepdims=True)
        return linear["out"](mixed.swapaxes(0, 1).reshape(-1, state.shape[1]))
