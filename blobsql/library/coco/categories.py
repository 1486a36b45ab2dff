"""The categories of an export, and the numbering that keeps a file's own ids wherever it can."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from uuid import UUID

from blobsql.library.coco.fields import Entry, category_label, id_text, whole_number


class Ids:
    """Hands out different ids. New ones are above `largest`, and above all that were kept.

    If `numeric`, ids such as "7" and 7.0 are written as 7.
    """

    def __init__(self, largest: int = 0, numeric: bool = True) -> None:
        self.largest, self._numeric = largest, numeric
        self._taken: set[Any] = set()

    @classmethod
    def for_given(cls, given: Iterable[Any], verbatim: bool = False) -> "Ids":
        """Prepare to keep some ids. They are numeric if all are whole numbers."""
        numbers = [whole_number(x) for x in given if x is not None]
        return cls(max(filter(None, numbers), default=0), None not in numbers and not verbatim)

    def take(self, wanted: Any = None) -> Any:
        """Return the id that is wanted if it is still free, and else a new one."""
        number = wanted if type(wanted) is int else whole_number(wanted)
        key = id_text(wanted) if number is None else number
        if wanted is None or key in self._taken:
            key = wanted = number = self.largest + 1
        self._taken.add(key)
        if number is None:
            return wanted
        if number > self.largest:
            self.largest = number
        return number if self._numeric else wanted


class Categories:
    """The categories of some files, merged by name, and new ones for any other labels.

    `files` gives each file's categories by its id. Where files disagree, the first keeps its ids.
    `all_labels` returns every label that could occur. New categories are numbered in that order,
    used or not, so that exports of different parts of a collection agree.
    """

    def __init__(
        self,
        files: Mapping[UUID, list[Entry]],
        all_labels: Callable[[], Iterable[str]],
        verbatim: bool = False,
    ) -> None:
        self.entries: list[Entry] = []
        self.unused: set[int] = set()  # the positions of new categories that nothing has used yet
        self._all_labels: Callable[[], Iterable[str]] | None = all_labels
        self._ids = Ids.for_given((x.get("id") for some in files.values() for x in some), verbatim)
        self._by_name: dict[str, int] = {}
        self._by_given: dict[tuple[UUID | None, str, str], int] = {}  # by file, id and name
        places: dict[tuple[str, str], int] = {}  # by id and name
        for file, categories in files.items():
            earlier = dict(self._by_name)
            for category in categories:
                name, number = category_label(category), id_text(category.get("id"))
                if (number, name) not in places:
                    places[number, name] = earlier[name] if name in earlier else self._add(category)
                self._by_given[file, number, name] = places[number, name]

    def position(self, label: str, file: UUID | None, given: Any) -> int:
        """Return where a label's category is in `entries`.

        `given` is the category id that the annotation had in its `file`. That tells apart two
        categories with the same name.
        """
        if given is not None:
            number = id_text(given)
            if (place := self._by_given.get((file, number, label))) is not None:
                return place
            if label == number and label not in self._by_name:  # an id that the file didn't list
                self._add({"id": given, "name": label})
        if label not in self._by_name:
            self.add_all_labels()
        if label not in self._by_name:
            self._add({"id": None, "name": label})
        self.unused.discard(place := self._by_name[label])
        return place

    def add_all_labels(self) -> None:
        """Add, once, a category for each of `all_labels` that has none."""
        labels, self._all_labels = self._all_labels() if self._all_labels else (), None
        for label in labels:
            if label not in self._by_name:
                self.unused.add(self._add({"id": None, "name": label}))

    def _add(self, category: Entry) -> int:
        self._by_name[category_label(category)] = place = len(self.entries)
        self.entries.append(category | {"id": self._ids.take(category.get("id"))})
        return place
