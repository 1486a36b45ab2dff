"""The text side of SigLIP 2 or OWL-ViT: a transformer, run from arrays that may be mapped.

A matrix is kept at one byte for each weight, and is widened to floats only while its layer runs.
So a backend's own memory holds a layer, and never the model.
"""

from collections.abc import Callable, Mapping, Sequence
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


class Architecture(NamedTuple):
    """Single values. OWL-ViT's tower is CLIP's, and `causal`: a token sees only those before it."""

    causal: Array
    layers: Array
    heads: Array
    activation: Array


class TokenRows(NamedTuple):
    """The rows that a text starts as. Each of `ids` has one, which is its `codes` × its `scale`.

    `start`, `end` and `pad` are a row or none. They are not rounded: SigLIP's have a few huge
    entries and fill most positions, so rounding them would triple its error.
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
        result: Floats = (self.codes @ state.T).T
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


class Tower:
    """A text's embedding is the last state of its last token, which for SigLIP is padding."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self._records = records
        self._architecture = Architecture(*records["architecture"])
        self._tokeniser = Tokeniser(*records["tokeniser"])
        self._tokens = rows = TokenRows(*records["tokens"])
        self.most_tokens = len(rows.positions) - len(rows.start) - len(rows.end)

    def tokens(self, text: str) -> list[int]:
        """Return a `plain` text's tokens, of which the tower can read `most_tokens`."""
        encode = self._tokeniser.words if self._architecture.causal else self._tokeniser.sentence
        return encode(text)

    def outputs(
        self, texts: Sequence[list[int]], pulse: Callable[[], None] = lambda: None
    ) -> list[Floats]:
        """Return the embedding of each text's tokens, calling `pulse` as it goes.

        The texts share one pass over the weights. They are multiplied apart, since BLAS rounds by
        the shape of a product, and a phrase's vector must not depend on its company.
        """
        states = [self._embedded(tokens) for tokens in texts]
        matrices = {name: self._widened(f"0/{name}") for name in _MATRICES}
        last = int(self._architecture.layers) - 1
        for layer in range(last + 1):
            for name, matrix in matrices.items():  # in place: fresh memory costs more than a copy
                for wide, stored in zip(matrix, self._records[f"{layer}/{name}"], strict=True):
                    wide[:] = stored
            wanted = slice(-1 if layer == last else 0, None)
            for number, state in enumerate(states):
                pulse()
                states[number] = self._next(state, layer, matrices, wanted)
        norm, head = LayerNorm(*self._records["norm"]), self._widened("head")
        return [head(norm(state))[0] for state in states]

    def _embedded(self, tokens: list[int]) -> Floats:
        table = self._tokens
        rows = table.ids.searchsorted(tokens)
        text = table.codes[rows] * table.scale[rows, None]
        padding = table.pad.repeat(self.most_tokens - len(tokens), axis=0)
        state: Floats = np.vstack([table.start, text, table.end, padding])
        return state + table.positions[: len(state)]

    def _widened(self, name: str) -> Linear:
        return Linear(*(array.astype(np.float32) for array in self._records[name]))

    def _next(self, state: Floats, layer: int, linear: dict[str, Linear], wanted: slice) -> Floats:
        """Return the state of the `wanted` tokens after a layer."""
        first, second = (LayerNorm(*self._records[f"{layer}/norm{n}"]) for n in (1, 2))
        state = state[wanted] + self._attended(first(state), linear, wanted)
        hidden = linear["up"](second(state))
        hidden *= 0.5 + 0.5 * np.tanh(ACTIVATIONS[str(self._architecture.activation)](hidden))
        return state + linear["down"](hidden)

    def _attended(self, state: Floats, linear: dict[str, Linear], wanted: slice) -> Floats:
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
