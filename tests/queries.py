"""Hypothesis strategies for every form of the language."""

from hypothesis import strategies as st

from blobsql import center, image, like, sketch
from blobsql.language import tree
from blobsql.language.relations import RELATIONS

WEIGHTS = st.sampled_from([1, 0.5, 0, 0.1, 3, 40])
FRACTIONS = st.integers(0, 20).map(lambda n: n / 20)


def sketches(features):
    parts = [
        st.fixed_dictionaries({"color": st.sampled_from(["orange", "blue", "white", "#2a8c32"])}),
        st.fixed_dictionaries({"x": FRACTIONS}, optional={"y": FRACTIONS}),
        st.fixed_dictionaries({"area": FRACTIONS}),
        st.fixed_dictionaries({"elongation": FRACTIONS}, optional={"orientation": st.just(90)}),
    ]
    if "texture" in features:
        parts += [
            st.fixed_dictionaries({"contrast": FRACTIONS}, optional={"anisotropy": FRACTIONS})
        ]
    return st.lists(st.one_of(parts), min_size=1, max_size=3).map(
        lambda found: sketch(**{name: value for part in found for name, value in part.items()})
    )


def queries(recipe, blobs, centered, max_leaves=5):
    """Queries on `blobs` ids, and on the ids of images that have a centre blob."""

    def weights(names):
        return st.dictionaries(st.sampled_from(list(names)), WEIGHTS, max_size=3)

    filters = st.just({}) | st.fixed_dictionaries(
        {}, optional={"min_area": FRACTIONS, "center": st.booleans()}
    )
    stored = st.sampled_from(blobs) | st.sampled_from(centered).map(center)
    of_blobs = st.builds(
        lambda example, settings, more: like(example, **settings, **more),
        stored,
        weights(recipe["weights"]),
        filters,
    ) | st.builds(lambda example, more: like(example, **more), sketches(recipe["weights"]), filters)
    of_images = st.builds(
        lambda number, settings: like(image(number), **settings),
        st.sampled_from(centered),
        weights(recipe["image_weights"]),
    )
    related = st.builds(tree.Related, st.sampled_from(list(RELATIONS)), of_blobs, of_blobs)

    def compound(inner):
        operands = st.lists(
            inner | st.builds(tree.Weighted, inner, FRACTIONS), min_size=2, max_size=3
        )
        joined = st.builds(
            lambda x, y: tree.Junction.of(x, *y), st.sampled_from(["AND", "OR"]), operands
        )
        return joined | inner.map(tree.Not)

    return st.recursive(of_blobs | related | of_images, compound, max_leaves=max_leaves)


def for_reference(reference, **options):
    centered = [x["image_id"] for x in reference.blobs.values() if x["center"]]
    return queries(reference.recipe, sorted(reference.blobs), sorted(centered), **options)
