"""Bring a collection to this release's version of its recipe, in place.

A refresh keeps the collection's regions, options and models, and has two phases:

1. Workers describe each image again. The results are committed to the table `staged` as they come,
   so a refresh that is killed loses little. Searches and ingests go on by the old version.
2. One transaction locks out the collection's writers, describes what they have added meanwhile,
   and replaces the descriptors, the recipe, the taught names and the index. A search sees all of
   that or none of it, and never waits.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from blobsql.errors import Error, SetupError, UsageError
from blobsql.library import collection_lifecycle, resources
from blobsql.library.roots import Roots
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, index, locks, pictures, saved_names, staging
from blobsql.store.session import Writer
from blobsql.text import first_few_images, quoted
from blobsql.vision import recipes
from blobsql.vision.models import progress

if TYPE_CHECKING:
    from blobsql.library.refresh_task import Task
    from blobsql.library.workers import Workers
    from blobsql.store.staging import Staged

_FEW_IMAGES = 8  # so many are described in this process, or while writers wait
_MOST_PASSES = 5  # over what writers have added, before they are made to wait for the rest
_TASKS_PER_WORKER = 2
_APPLIED_IMAGES = 128  # in one statement


class Refreshed(NamedTuple):
    """What a refresh did to a collection.

    `images` got new descriptors, and `names` were learned again. `without_original` lists the
    images whose originals could not be read. The next refresh looks for those again.
    """

    collection: str
    recipe: str
    old_version: int
    version: int
    images: int
    names: int
    without_original: list[int]


def is_outdated(recipe: Recipe) -> bool:
    """Return whether this release has a later version of a stored recipe."""
    return recipe.version < recipes.find(recipe.name).version


def run(
    session: Writer,
    collection: str,
    relearn: Callable[[str], object],
    jobs: int | None,
    roots: Sequence["str | os.PathLike[str]"],
) -> Refreshed:
    """Refresh a collection. `relearn` learns a taught name again from its stored marks.

    The paths and URLs that a followed table gave are read only under `roots`.
    """
    resources.check_jobs(jobs)
    catalog.check_version(session)
    if not staging.is_allowed(session):
        raise SetupError(
            "this role may not refresh a collection",
            hint='Run "blobsql refresh" as the owner of the schema blobsql.',
        )
    stored = catalog.full_recipe(session, collection)
    old = collection_lifecycle.resolve_recipe(collection, stored, None, {})
    with closing(_Refresh(session, collection, old, jobs, Roots(roots))) as refresh:
        refresh.stage()
        images, names = locks.in_transaction(session, partial(refresh.switch, relearn))
    missing = staging.without_original(session, collection)
    return Refreshed(collection, old.name, old.version, refresh.new.version, images, names, missing)


def _current(stored: Recipe) -> Recipe:
    """Return this release's version of a stored recipe, with the same options and models."""
    current = recipes.find(stored.name)
    parameters = {name: stored.parameters.get(name, x) for name, x in current.parameters.items()}
    return collection_lifecycle.prepare_recipe(
        replace(current, parameters=parameters, model=stored.model, frozen=stored.frozen)
    )


class _Refresh:
    def __init__(
        self,
        session: Writer,
        collection: str,
        old: Recipe,
        jobs: int | None,
        roots: Roots,
    ) -> None:
        self._session, self._collection, self._old = session, collection, old
        self._jobs, self._roots, self._is_outdated = jobs, roots, is_outdated(old)
        self._workers: Workers[Task, Staged | None] | None = None
        self.new = _current(old) if self._is_outdated else old

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    def stage(self) -> None:
        """Describe all but the last few images, and those whose originals may be back."""
        unstaged = self._unstaged()
        self._describe(staging.without_original(self._session, self._collection), True)
        for _ in range(_MOST_PASSES):
            self._describe(unstaged)
            if len(unstaged := self._unstaged()) <= _FEW_IMAGES:
                break

    def switch(self, relearn: Callable[[str], object]) -> tuple[int, int]:
        """Put the new descriptors in place. Return the numbers of images and of taught names."""
        session, collection = self._session, self._collection
        if not (self._is_outdated or staging.ready(session, collection)):
            return 0, 0
        locks.lock_collection(session, collection, exclusive=True)
        stored = catalog.find(session, collection).recipe
        if stored.signature != self.new.signature or stored.version > self.new.version:
            raise UsageError(f"another writer has just given {quoted(collection)} another recipe")
        self._is_outdated = stored.version < self.new.version  # another refresh may have finished
        # Attaching and removing can copy these images' blobs, without the collection's lock.
        locks.lock_images(session, staging.shared(session, collection))
        self._describe(self._unstaged())
        if not ((images := staging.ready(session, collection)) or self._is_outdated):
            return 0, 0

        taught = self._update_names(stored)
        batches = _batches(images, _APPLIED_IMAGES)
        for batch in progress.track(batches, "Replacing the descriptors", len(batches)):
            staging.apply(session, batch)
        staging.clear(session, collection)
        catalog.set_recipe(session, collection, self.new)
        learned = 0
        for name in taught:
            # A name whose marks a user has damaged keeps its meaning, and doesn't stop the rest.
            with suppress(UsageError), session.transaction():
                relearn(name)
                learned += 1
        index.rebuild(session, collection)
        return len(images), learned

    def _unstaged(self) -> list[int]:
        """Return the images that must yet be described, after discarding results that are stale."""
        staging.discard_stale(self._session, self._collection, self.new.version)
        return staging.unstaged(self._session, self._collection) if self._is_outdated else []

    def _update_names(self, recipe: Recipe) -> list[str]:
        """Give names the new descriptors of the blobs they were made from. Return the taught ones.

        A mark records its image and its descriptors, but not its blob. One that matches nothing
        stored, such as an upload's, stays as it is.
        """

        def renewed(image: int, descriptors: dict[str, bytes]) -> dict[str, bytes]:
            new = staging.read(self._session, [image]).get(image, {})
            for blob, old in staging.current(self._session, recipe, image).items():
                if descriptors.items() <= old.items():
                    return descriptors | dict(new.get(blob, {}))
            return descriptors

        return saved_names.replace_descriptors(self._session, self._collection, renewed)

    def _describe(self, images: Sequence[int], needs_original: bool = False) -> None:
        """Describe and stage some images. If any of them fails, raise an error at the end."""
        results = self._results(images, needs_original)
        failures, title = {}, "Looking for originals" if needs_original else "Describing"
        for image, result in progress.track(results, title, len(images)):
            if isinstance(result, str):
                failures[image] = result
            elif result:
                staging.put(self._session, self.new.version, result)
        if failures and not needs_original:
            raise Error(
                f"collection {quoted(self._collection)} is as it was, since"
                f" {first_few_images([*failures])} could not be described",
                next(iter(failures.values())),
                'Remove them with "blobsql remove", and refresh again. The rest is kept for then.',
            )

    def _results(
        self, images: Sequence[int], needs_original: bool
    ) -> Iterator[tuple[int, "Staged | str | None"]]:
        """Yield each image's id with a worker's result."""
        if not images:
            return
        from blobsql.library import refresh_task

        workers = self._start_workers(len(images))
        job = partial(refresh_task.process, old=self._old, new=self.new)
        batches = _batches(images, workers.task_size)
        for batch in batches:
            if tasks := self._tasks(batch, needs_original):
                workers.submit(job, tasks)
            most_tasks = 0 if batch is batches[-1] else workers.count * _TASKS_PER_WORKER
            while len(workers) > most_tasks:
                yield from ((task.image.id, result) for task, result in workers.collect())

    def _start_workers(self, images: int) -> "Workers[Task, Staged | None]":
        from blobsql.library import workers

        # A few images take less time than a process takes to start.
        here = images <= _FEW_IMAGES and not self._jobs
        if self._workers is None or not (self._workers.count or here):
            self._workers = workers.for_recipe(self.new, 0 if here else self._jobs)
        return self._workers

    def _tasks(self, images: Sequence[int], needs_original: bool) -> "list[Task]":
        """Read what workers need of some images, leaving out any that has been removed."""
        from blobsql.library import originals
        from blobsql.library.refresh_task import Task

        session = self._session
        with session.transaction():
            # Before the blobs, so that a change between the two reads makes the result stale.
            states = staging.states(session, images)
            stored = pictures.read(session, states, self._collection, skip_unknown=True)
            files = originals.find(session, self._collection, states, self._roots)
        tasks = (
            Task(x, states[x.id], files[x.id], needs_original) for x in stored if x.id in files
        )
        return [x for x in tasks if x.file.stored.path or x.file.in_row or not needs_original]


def _batches(ids: Sequence[int], size: int) -> list[Sequence[int]]:
    return [ids[start : start + size] for start in range(0, len(ids), size)]
