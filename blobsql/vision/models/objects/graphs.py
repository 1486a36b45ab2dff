"""Build the ONNX graphs of OWL-ViT and SigLIP 2 from their checkpoints.

Each model is two graphs: a backbone that runs once for a picture, and a small head that may run
several times. `owlvit.py` and `siglip.py` run them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobsql.model.arrays import Floats
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.transformer import Affine, Transformer
from blobsql.vision.models.onnx_builder import GraphBuilder, Value

CLUSTERS = 25  # the tokens that stand for all those that were merged
_KMEANS_ROUNDS = 3


def owlvit_backbone(
    graph: GraphBuilder,
    checkpoint: Checkpoint,
    statistics: "Floats | None",
    probes: "Floats | None",
    merged_layers: Sequence[int],
    early_layer: int,
) -> None:
    """From "patches" on a "grid" of (rows, columns) to their "tokens" and the "class_token".

    Before each layer n of `merged_layers`, all but "keep_n" patches are merged. "kept" gives the
    patch of each token that is left. "early_tokens" are those of all patches as they enter
    `early_layer`, standardised. Without `probes` the graph is for fitting them, and outputs
    "layer_inputs" in their place.
    """
    model = Transformer(graph, checkpoint, statistics)
    positions = model.weight(".embeddings.position_embedding.weight")
    patches = model.embed_patches() + _resized(graph, positions[1:])
    first = model.weight(".embeddings.class_embedding") + positions[:1]
    state = model.norm(".pre_layernorm", graph.Concat(first, patches, axis=0))

    tokens = _Tokens(state, _range(graph, 0, patches.length()), None)
    for layer in range(model.layers):
        if probes is not None and (layer == early_layer or layer in merged_layers):
            mean, deviation, weights = probes[layer]
            standard = model.layer_norm(tokens.state, 1 / deviation, -mean / deviation)
            if layer == early_layer:
                graph.output(early_tokens=standard[1:])
            if layer in merged_layers:
                keep = graph.input(f"keep_{layer}", np.int64, 1)
                tokens = _merge(tokens, standard, weights, keep)
        tokens = tokens._replace(state=model.layer(layer, tokens.state, tokens.counts))

    state = model.norm(".post_layernorm", tokens.state[: tokens.patches.length() + 1])
    graph.output(tokens=state[1:], class_token=state[:1], kept=tokens.patches)
    if probes is None:
        model.output_layer_inputs()


def owlvit_head(graph: GraphBuilder, checkpoint: Checkpoint) -> None:
    """From "tokens" and a "class_token" to what each token predicts.

    That is a unit vector of "embeddings", the "shifts" and "scales" that turn its cosine with a
    phrase into a logit, and the "box_logits" of its box's centre and size.
    """
    model = Transformer(graph, checkpoint)
    width = len(model.weight("layer_norm.bias"))
    tokens = graph.input("tokens", np.float32, "tokens", width)
    state = model.norm("layer_norm", tokens * graph.input("class_token", np.float32, 1, width))
    hidden = graph.Gelu(model.linear("box_head.dense0")(state))
    hidden = graph.Gelu(model.linear("box_head.dense1")(hidden))
    graph.output(
        embeddings=_unit(model.linear("class_head.dense0")(state)),
        shifts=model.linear("class_head.logit_shift")(state),
        scales=graph.Elu(model.linear("class_head.logit_scale")(state)) + 1.0,
        box_logits=model.linear("box_head.dense2")(hidden),
    )


def siglip_backbone(
    graph: GraphBuilder, checkpoint: Checkpoint, statistics: "Floats | None", for_fitting: bool
) -> None:
    """From "patches" to the pooling head's "values", (patches, width), and "attention" to them.

    The attention is (patches, heads). A graph `for_fitting` also outputs "layer_inputs".
    """
    model = Transformer(graph, checkpoint, statistics)
    state = model.embed_patches() + model.weight(".embeddings.position_embedding.weight")
    for layer in range(model.layers):
        state = model.layer(layer, state)
    state = model.norm(".post_layernorm", state)

    packed = (np.split(model.weight(f".head.attention.in_proj_{x}"), 3) for x in ("weight", "bias"))
    to_query, to_keys, to_values = map(Affine, *packed)
    # The head has one fixed query, so each of its heads' logits is linear in a token.
    query = to_query.matrix @ model.weight(".head.probe").ravel() + to_query.bias
    to_logits = (query[:, None] * to_keys.matrix).reshape(model.heads, -1, len(query)).sum(axis=1)
    logits = state @ (to_logits.T * (len(query) / model.heads) ** -0.5)
    graph.output(values=to_values(state), attention=graph.Softmax(logits, axis=0))
    if for_fitting:
        model.output_layer_inputs()


def siglip_head(graph: GraphBuilder, checkpoint: Checkpoint, in_bytes: bool) -> None:
    """From "pooled" values, a weighted mean for each region, to unit "embeddings"."""
    model = Transformer(graph, checkpoint)
    output = model.linear(".head.attention.out_proj")
    state = output(graph.input("pooled", np.float32, "regions", len(output.bias)))
    up, down = model.linear(".head.mlp.fc1"), model.linear(".head.mlp.fc2")
    normed = model.norm(".head.layernorm", state)
    hidden = graph.FastGelu(up.in_bytes(normed) if in_bytes else up(normed))
    change = down.in_bytes(hidden, activations=True) if in_bytes else down(hidden)
    graph.output(embeddings=_unit(state + change))


class _Tokens(NamedTuple):
    """`state` holds the class token, then the tokens of these `patches`, then any clusters.

    `counts` says how many tokens each row stands for. It is None until some have been merged.
    """

    state: Value
    patches: Value
    counts: Value | None


def _merge(tokens: _Tokens, standard: Value, probe: Floats, keep: Value) -> _Tokens:
    """Keep the `keep` patches that a linear probe ranks highest, and merge the rest by k-means.

    Most tokens will propose no box, which the probe can tell long before the last layer. The
    others still need them as context, so they are clustered rather than dropped.
    """
    graph, (state, patches, counts) = standard.graph, tokens
    counts = graph.Expand(1.0, state.length()) if counts is None else counts
    end = patches.length() + 1
    _, order = graph.node("TopK", 2, standard[1:end] @ probe, patches.length())
    kept = graph.Concat([0], order[:keep] + 1, axis=0)
    rest = graph.Concat(order[keep:] + 1, _range(graph, end, state.length()), axis=0)

    directions, clusters = _unit(graph.Gather(standard, rest)), np.arange(CLUSTERS)
    centres = graph.Gather(directions, (rest.length() - 1) * clusters / (CLUSTERS - 1))
    for _ in range(_KMEANS_ROUNDS):
        nearest = graph.ArgMax(graph.Gemm(centres, directions, transB=1), axis=0)
        members = graph.CastLike(graph.Equal(nearest, clusters[:, None]), 0.0)
        centres = _unit(members @ directions)
    members *= graph.Gather(counts, rest)
    sizes = graph.ReduceSum(members, [1]) + 1e-6
    return _Tokens(
        graph.Concat(
            graph.Gather(state, kept), members @ graph.Gather(state, rest) / sizes, axis=0
        ),
        graph.Gather(patches, order[:keep]),
        graph.Concat(graph.Gather(counts, kept), sizes.reshape(-1), axis=0),
    )


def _resized(graph: GraphBuilder, positions: Floats) -> Value:
    """Add the input "grid", and resize a square grid of position embeddings to it, bicubically.

    The operator Resize is slow for so many channels, so this interpolates one axis at a time, by a
    matrix product. Resizing an identity matrix gives an axis's interpolation weights.
    """
    side, width = round(len(positions) ** 0.5), positions.shape[1]
    grid = graph.input("grid", np.int64, 2)
    down, across = (
        graph.Resize(np.eye(side), None, None, graph.Concat(size, [side], axis=0), mode="cubic")
        for size in (grid[:1], grid[1:])
    )
    rows = (down @ positions.reshape(side, -1)).reshape(-1, side, width)
    return (across @ rows).reshape(-1, width)


def _range(graph: GraphBuilder, start: Value | int, stop: Value) -> Value:
    first = graph.Squeeze(start) if isinstance(start, Value) else start
    return graph.Range(first, graph.Squeeze(stop), 1)


def _unit(rows: Value) -> Value:
    return rows / rows.graph.Max(rows.graph.ReduceL2(rows, [1]), 1e-12)
