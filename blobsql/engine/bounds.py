"""What the index can say cheaply: which images may reach a score, and the most each can score."""

from typing import TypeAlias

import numpy as np

from blobsql.arrays import Floats, Ints, Mask, reduce_runs
from blobsql.engine.building import CELL
from blobsql.engine.pack import Pack, Table
from blobsql.engine.proxies import Probe
from blobsql.engine.scoring import Pulse, eligible, fold, where_eligible
from blobsql.language.operators import AND, distance_at, similarity
from blobsql.language.plan import Match, Negation, Pair, Part, Step, Term, matches, terms

_CELLS_AT_ONCE = 256  # what fits the processor's cache
_ROW_COST = 4  # bounding a row out of turn, for each term, costs this many slots of a cell

# Images guessed for each one wanted: by a lone match, by each of several, and by all together.
_GUESSES_ALONE, _GUESSES, _GUESSES_IN_ALL = 2, 12, 60
_GUESS_SLOTS = 512  # slots looked at beyond those guessed


class Scanner:
    """One match against one table's index."""

    def __init__(self, match: Match, table: Table, pulse: Pulse) -> None:
        self._match, self._table, self._pulse = match, table, pulse
        self._probes = [
            (table.proxies[part.feature], part.feature, _probe(part, table)) for part in match.parts
        ]
        self._gaps: Floats | None = None

    @property
    def gaps(self) -> Floats:
        """For each cell, a distance that none of its rows is nearer than."""
        if self._gaps is None:
            self._gaps = np.zeros(len(self._table.cells["rows"]), np.float32)
            for _, _, probe in self._probes:
                self._gaps += probe.to_cells()
            if (allowed := eligible(self._match, self._table.cells, slice(None))) is not None:
                self._gaps[~allowed] = np.inf
        return self._gaps

    def nearest_cells(self, count: int) -> Ints:
        if count >= len(self.gaps):
            return np.arange(len(self.gaps))
        return self.gaps.argpartition(count)[:count]

    def scan(self, cells: Ints, limit: float) -> tuple[Ints, Floats]:
        """Return the slots in `cells` that may be within `limit`, with their lower bounds."""
        found, bounds = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            self._pulse()
            some = cells[start : start + _CELLS_AT_ONCE]
            # The heaviest feature reads whole cells. Each other one reads what is still in reach.
            lower = np.zeros(len(some) * CELL, np.float32)
            for index, _, probe in self._probes[:1]:
                lower = probe.to_rows(_flat(index["slots"].take(some, axis=0)), True)
            (kept,) = (lower <= limit).nonzero()
            slots, lower = some.take(kept // CELL) * CELL + kept % CELL, lower.take(kept)
            for index, _, probe in self._probes[1:]:
                lower += probe.to_rows(_flat(index["slots"]).take(slots, axis=0), True)
                (kept,) = (lower <= limit).nonzero()
                slots, lower = slots.take(kept), lower.take(kept)
            found.append(slots)
            bounds.append(lower)
        slots, lower = np.concatenate(found), np.concatenate(bounds)
        if self._match.min_area:
            allowed = eligible(
                self._match, self._table.facts, self._table.cells["rows"].take(slots)
            )
            return slots[allowed], lower[allowed]
        return slots, lower

    def images(self, slots: Ints) -> Ints:
        return self._table.cells["images"].take(slots)

    def bound(self, rows: Ints, lower: bool, shared: dict[object, Floats]) -> Floats:
        """Bound the distance to some rows. `shared` keeps their proxies for other matches."""
        match, table = self._match, self._table

        def measure(rows: Ints) -> Floats:
            total = np.zeros(len(rows), np.float32)
            for index, feature, probe in self._probes:
                key = (match.scope, feature, match.min_area, match.center)
                if key not in shared:
                    shared[key] = _flat(index["slots"]).take(
                        table.cells["slots"].take(rows), axis=0
                    )
                total += probe.to_rows(shared[key], lower)
            return total

        return where_eligible(match, table, rows, measure)


def _probe(part: Part, table: Table) -> Probe:
    return Probe(part.space, part.point, part.weight, table.proxies[part.feature])


def _flat(cells: Floats) -> Floats:
    return cells.reshape(-1, cells.shape[2])


# An image can reach the score only if it has a row within the limit of one of these scanners.
Clause: TypeAlias = list[tuple[Scanner, float, Ints]]


class Bounds:
    """A plan against one pack's index."""

    def __init__(self, step: Step, pack: Pack, pulse: Pulse) -> None:
        self._step, self._pack, self._pulse = step, pack, pulse
        self._scanners = {
            match: Scanner(match, pack.tables[match.scope], pulse)
            for term in terms(step)
            for match in matches(term)
        }

    def promising(self, count: int, allowed: Mask) -> Ints:
        """Guess some images among which about `count` score well. A bad guess only costs time."""
        wanted = _wanted(self._step)
        each = count * (_GUESSES_ALONE if len(self._scanners) == 1 else _GUESSES)
        each = max(count, min(each, count * _GUESSES_IN_ALL // max(len(wanted), 1)))
        thinning = len(allowed) / np.count_nonzero(allowed)
        guessed = np.zeros(len(allowed), bool)
        for match in wanted:
            scanner = self._scanners[match]
            cells = scanner.nearest_cells(int((each + _GUESS_SLOTS) * thinning * 2 / CELL))
            slots, lower = scanner.scan(cells, np.inf)
            images = scanner.images(slots)
            if len(images) > each:
                images = images.take(
                    np.where(allowed[images], lower, np.inf).argpartition(each)[:each]
                )
            guessed[images] = True
        guessed &= allowed
        return guessed.nonzero()[0]

    def reaching(self, floor: float, allowed: Mask) -> Ints:
        """Return the allowed images that the cells can't rule out of scoring `floor`."""
        blobs_each = self._pack.tables["blob"].size / len(allowed)
        image_cost = _ROW_COST * len(self._scanners) * max(blobs_each, 1)
        for clause in sorted(self._clauses(self._step, floor), key=_cost):
            if _cost(clause) > image_cost * np.count_nonzero(allowed):
                break
            reached = np.zeros(len(allowed), bool)
            for scanner, limit, cells in clause:
                reached[scanner.images(scanner.scan(cells, limit)[0])] = True
            allowed = allowed & reached
        return allowed.nonzero()[0]

    def ceilings(self, images: Ints) -> Floats:
        """Return a score that each image can't pass."""
        rows = {}
        shared: dict[object, Floats] = {}

        def bound_match(match: Match, positive: bool) -> Floats:
            self._pulse()
            if match.scope not in rows:
                rows[match.scope] = self._pack.tables[match.scope].rows(images)
            some, runs = rows[match.scope]
            bounds = self._scanners[match].bound(some, positive, shared)
            return np.maximum(reduce_runs(np.minimum, bounds, runs, np.inf), 0)

        def bound_term(term: Term, positive: bool) -> Floats:
            if isinstance(term, Match):
                return similarity(bound_match(term, positive))
            if not positive:
                return np.zeros(len(images))
            return similarity(np.maximum(*(bound_match(x, True) for x in matches(term))))

        return fold(self._step, bound_term)

    def _clauses(self, step: Step, floor: float) -> list[Clause]:
        """Return conditions that all hold for any image on which `step` scores `floor`."""
        if floor <= 0 or isinstance(step, Negation):
            return []
        if isinstance(step, Match):
            scanner, limit = self._scanners[step], distance_at(floor)
            return [[(scanner, limit, (scanner.gaps <= limit).nonzero()[0])]]
        if isinstance(step, Pair):
            return self._clauses(step.first, floor) + self._clauses(step.second, floor)
        operands = [
            self._clauses(x, step.operator.unweigh(floor, w)) for x, w in step.operands if w
        ]
        if step.operator is AND:
            return [clause for clauses in operands for clause in clauses]
        if not all(operands):
            return []
        return [[way for clauses in operands for way in min(clauses, key=_cost)]]


def _cost(clause: Clause) -> int:
    return CELL * sum(len(cells) for _, _, cells in clause)


def _wanted(step: Step, positive: bool = True) -> list[Match]:
    """Return the matches that raise a plan's score."""
    if isinstance(step, Negation):
        return _wanted(step.operand, not positive)
    if isinstance(step, Match | Pair):
        return list(matches(step)) if positive else []
    return [match for operand, _ in step.operands for match in _wanted(operand, positive)]
