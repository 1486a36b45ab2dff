"""Features. One module for each, found by its name.

A module defines `BLOB`, the `Feature` of blobs, or `IMAGE`, that of whole images, or both. `IMAGE`
is given the picture as a single region. The server imports these modules, so they import anything
heavier than numpy inside the functions that describe.

A feature that runs models pins them itself, so it works with any segmenter. Its module defines
`prepare(recipe)`, and may define `precompute(pictures, recipe)`, as a segmenter does. It also
defines `requirements(recipe)`, which checks and prepares the models on this machine.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from blobsql.model.arrays import Array, Floats
from blobsql.model.distances import Space
from blobsql.model.recipe import Recipe, Scope
from blobsql.model.score_curve import Curve
from blobsql.vision import plugins

if TYPE_CHECKING:
    from blobsql.vision.regions import Regions


class Words(NamedTuple):
    """How a feature embeds phrases.

    `describe` turns the text encoders' outputs, (phrases, width) for each model's role, into one
    vector for each phrase. A role is missing if the phrase is too long for its encoder. A feature
    of whole images has words `for_scenes`, which are scored by the setting "scene_curve".
    """

    describe: Callable[[Recipe, Mapping[str, Floats]], Floats]
    for_scenes: bool = False

    def prompts(self, recipe: Recipe) -> Mapping[str, str]:
        """Return each text encoder's prompt, by its model's role. "{}" stands for the phrase."""
        return dict(recipe.settings["scene_prompts" if self.for_scenes else "prompts"])


@dataclass(frozen=True, eq=False)
class Feature:
    """A way to describe regions, and the space in which the descriptions are compared.

    `summary` says what the distance is, for the SQL function's comment. `describe` returns one
    vector for each region. `sketch` makes such a vector from keyword arguments, the `attributes`
    that a `sketch(...)` gave, and raises UsageError for wrong ones. `attributes` maps each name to
    `str` or to its lowest and highest number.

    `spread` is the mean distance between unrelated regions, by which teaching scales weights.
    `curve` calibrates a descriptor's scores, given the recipe without its frozen arrays and whether
    the descriptor is a phrase's.
    """

    summary: str
    space: Space
    describe: Callable[["Regions"], Array]
    attributes: Mapping[str, type[str] | tuple[float, float]] = field(default_factory=dict)
    sketch: Callable[..., Any] | None = None
    words: Words | None = None
    spread: float = 1
    curve: Callable[[bytes, Recipe, bool], Curve] | None = None


@cache
def find(name: str, scope: Scope = "blob") -> Feature:
    """Return a feature by its name."""
    feature: Feature = getattr(plugins.load(__name__, name, "feature"), scope.upper())
    return feature


def every(scope: Scope = "blob") -> list[str]:
    """Return the names of all features of blobs, or of whole images."""
    modules = {name: plugins.load(__name__, name, "feature") for name in plugins.names(__name__)}
    return [name for name, module in modules.items() if hasattr(module, scope.upper())]


def modules(recipe: Recipe) -> list[ModuleType]:
    """Return the modules of a recipe's features."""
    used = {**recipe.weights, **recipe.image_weights}
    return [plugins.load(__name__, name, "feature") for name in used]


def runs_model(name: str) -> bool:
    """Return whether a feature's descriptors come from a model."""
    return hasattr(plugins.load(__name__, name, "feature"), "prepare")


def owners(among: Iterable[str]) -> dict[str, str]:
    """Map each attribute of a sketch to the first feature in `among` that accepts it."""
    found: dict[str, str] = {}
    for name in among:
        for attribute in find(name).attributes:
            found.setdefault(attribute, name)
    return found


def distance_function(feature: str, scope: Scope) -> str:
    """Return the name of a feature's SQL function."""
    return f"{feature}_distance" if scope == "blob" else f"image_{feature}_distance"
