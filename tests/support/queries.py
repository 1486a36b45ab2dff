"""Seeded random queries in every form of the language."""

import random

from blobsql import blend, center, image, label, like, named, scene, sketch, taken
from blobsql.language import tree
from blobsql.language.relations import RELATIONS

LABELS = ["cow", "sheep", "it's */ grass"]


class Maker(random.Random):
    """Queries on the blobs and images of a `Reference`."""

    def __init__(self, reference, seed=0):
        super().__init__(seed)
        self.recipe, self.blobs = reference.recipe, sorted(reference.blobs)
        self.named = sorted([*reference.phrases, *(f":{name}" for name in reference.taught)])
        self.scenes = sorted(reference.scenes)
        self.centered = sorted(x["image_id"] for x in reference.blobs.values() if x["center"])

    def query(self):
        return self.formula(self.term, self.choice([0, 0, 1, 1, 2]))

    def formula(self, term, depth):
        if not depth:
            return term()
        if self.random() < 0.3:
            return ~self.formula(term, depth - 1)
        operands = [
            self.formula(term, self.randrange(depth)) for _ in range(self.choice([2, 2, 3]))
        ]
        operands = [~x if self.random() < 0.2 else x for x in operands]
        operands = [x.weight(self.fraction()) if self.random() < 0.3 else x for x in operands]
        if self.random() < 0.3 and any(getattr(x, "factor", 1) for x in operands):
            return blend(*operands)
        return tree.Junction.of(self.choice(["AND", "OR"]), *operands)

    def term(self):
        chance = self.random()
        if chance < 0.1:
            return like(image(self.choice(self.centered)), **self.weights("image_weights"))
        if chance < 0.15 and self.scenes:
            return scene(self.choice(self.scenes)).as_query()
        if chance < 0.2:
            return self.choice([taken(2021), taken("..2020-02"), named("1"), named("shelf")])
        if chance < 0.45:
            comparison = self.choice([">=", ">=", ">=", ">", "<", "<=", "="])
            return tree.Count(self.operand(1), comparison, self.choice([0, 1, 2, 2, 2, 3, 3, 9]))
        return self.expression(2)

    def operand(self, depth):
        """Anything that scores one blob."""
        return self.formula(lambda: self.expression(depth), self.random() < 0.2)

    def expression(self, depth):
        chance = self.random() if depth else 1
        if chance < 0.3:
            first = self.operand(depth - 1)
            second = first if self.random() < 0.3 else self.operand(depth - 1)
            return tree.Related(self.choice(list(RELATIONS)), first, second)
        if chance < 0.45:
            return tree.Same(self.formula(lambda: self.expression(depth - 1), 1))
        return self.simple()

    def simple(self):
        chance = self.random()
        filters = self.some(
            0.15,
            min_area=self.fraction() / 4,
            max_area=self.choice([0.25, 0.6]),
            center=chance < 0.7,
        )
        if chance < 0.15:
            return label(self.choice([*LABELS, "COW", "absent"]))
        if chance < 0.3:
            return like(self.sketch(), **filters)
        if chance < 0.45 and self.named:
            return like(self.choice(self.named), **filters)
        if chance < 0.6:
            return tree.BlobId(self.choice(self.blobs)).as_query()
        example = self.choice([self.choice(self.blobs), center(self.choice(self.centered))])
        return like(example, **self.weights("weights"), **filters)

    def sketch(self):
        has = self.recipe["weights"].keys()
        colors = ["orange", "blue", "white"] + ["#2a8c32"] * bool(has & {"color", "categories"})
        parts = [
            {"color": self.choice(colors)},
            {"x": self.fraction()} | self.some(0.5, y=self.fraction()),
        ]
        if "shape" in has:
            parts += [{"area": self.fraction()}]
            parts += [{"elongation": self.fraction()} | self.some(0.5, orientation=90)]
        if "texture" in has:
            parts += [{"contrast": self.fraction()} | self.some(0.5, anisotropy=self.fraction())]
        chosen = self.sample(parts, self.randint(1, min(len(parts), 3)))
        return sketch(**{name: value for part in chosen for name, value in part.items()})

    def weights(self, kind):
        return self.some(
            0.25, **{x: self.choice([1, 0.5, 0, 0.1, 3, 40]) for x in self.recipe[kind]}
        )

    def some(self, share, /, **settings):
        return {name: value for name, value in settings.items() if self.random() < share}

    def fraction(self):
        return self.randint(0, 20) / 20
