"""Compile a plan to the SELECT that defines its result.

Each step is a lateral subquery on one image. So the time is linear whatever the planner estimates,
and a condition or a join added round the SELECT spares the images that it leaves out.
"""

from collections import Counter

from sqlglot import exp, parse_one

from blobsql.language.operators import COMPLEMENT_SQL, SIMILARITY_SQL
from blobsql.language.plan import Match, Negation, Pair, Step
from blobsql.language.tree import literal
from blobsql.vision.features import distance_function

_VIEWS = {"blob": "descriptors", "image": "image_descriptors"}
_RELATED_COLUMNS = ("id", "number", "x", "y", "borders")


def compile_plan(step: Step, collection: str, distributed: bool) -> str:
    """Return one SELECT giving `image_id, score` for every image of a collection."""
    statement = _Statement(distributed)
    score = statement.score(step)
    select = statement.select.select("image.id AS image_id", score.as_("score"), copy=False)
    select.where(exp.column("collection", "image").eq(collection), copy=False)
    return select.sql("postgres", pretty=True, max_text_width=100)


class _Statement:
    """The SELECT under construction."""

    def __init__(self, distributed: bool) -> None:
        self.select = exp.Select().from_(_view("images", "image"))
        if distributed:  # Citus needs to see the joins on `shard`, which that view leaves out
            self.select = exp.Select().from_(_view("image", "image")).where("NOT image.retired")
        self._distributed = distributed
        self._counts: Counter[str] = Counter()

    def score(self, step: Step) -> exp.Condition:
        """Add what a step needs, and return its score for the row `image`."""
        if isinstance(step, Match):
            candidates, similarity = self._candidates(step)
            return self._join("term", candidates.select(_best(similarity)), step.text)
        if isinstance(step, Pair):
            return self._join("term", self._pairs(step), step.text)
        if isinstance(step, Negation):
            return _call(COMPLEMENT_SQL, self.score(step.operand), _number(step.cutoff))
        rows = [(self.score(operand), _number(weight)) for operand, weight in step.operands]
        operands = exp.values(rows, alias="operand", columns=["score", "weight"])
        combined = _call(step.operator.sql, exp.column("score"), exp.column("weight"))
        kind = step.operator.sql.removeprefix("fuzzy_")
        return self._join(kind, exp.select(combined.as_("score")).from_(operands))

    def _pairs(self, pair: Pair) -> exp.Select:
        least = f"least(j.score, k.score, greatest({pair.relation.sql}, 0))"
        select = exp.select(_best(parse_one(least, dialect="postgres", into=exp.Condition)))
        sides: list[exp.Subquery] = []
        for name, match in (("j", pair.first), ("k", pair.second)):
            candidates, similarity = self._candidates(match)
            columns = (exp.column(column, "candidate") for column in _RELATED_COLUMNS)
            scored = candidates.select(*columns, similarity.as_("score"))
            # Materialised, so that distances are computed for each blob, not for each pair.
            if self._distributed:  # Citus refuses a WITH that reads the outer row
                sides.append(scored.offset(0).subquery(name))
            else:
                select = select.with_(name, scored, materialized=True)
        j, k = sides or ("j", "k")
        return select.from_(j).join(k, on="k.id <> j.id")

    def _candidates(self, match: Match) -> tuple[exp.Select, exp.Condition]:
        """Return a SELECT from each `candidate` of the image, and a candidate's similarity."""
        select = exp.Select().from_(_view(_VIEWS[match.scope], "candidate"))
        select = select.where("candidate.image_id = image.id")
        if self._distributed:
            select = select.where("candidate.shard = image.shard")
        if match.min_area:
            select = select.where(exp.column("area", "candidate") >= _number(match.min_area))
        if match.center:
            select = select.where("candidate.center")
        if not match.parts:
            return select, _number(1)

        example = self._example(match)
        total: exp.Condition | None = None
        for part in match.parts:
            pair = (exp.column(part.feature, table) for table in (example, "candidate"))
            distance = _call(distance_function(part.feature, match.scope), *pair)
            if part.weight != 1:
                distance = exp.Mul(this=_number(part.weight), expression=distance)
            total = exp.Add(this=total, expression=distance) if total else distance
        assert total
        return select.join(example, join_type="cross"), _call(SIMILARITY_SQL, total)

    def _example(self, match: Match) -> str:
        """Define a row of the example's descriptors, and return its name."""
        if match.stored is None:
            select = exp.select(*(_bytes(x.descriptor).as_(x.feature) for x in match.parts))
        else:
            key = exp.column("id" if match.scope == "blob" else "image_id")
            select = exp.select(*(part.feature for part in match.parts))
            select = select.from_(_view(_VIEWS[match.scope])).where(key.eq(match.stored))
        name = self._name("example")
        self.select.with_(name, select, materialized=True, copy=False)
        return name

    def _join(self, kind: str, select: exp.Select, comment: str | None = None) -> exp.Condition:
        name = self._name(kind)
        select.add_comments([comment] if comment else None)
        alias = exp.TableAlias(this=exp.to_identifier(name))
        lateral = exp.Lateral(this=select.subquery(copy=False), alias=alias)
        self.select.join(lateral, join_type="cross", copy=False)
        return exp.column("score", name)

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"


def _best(score: exp.Condition) -> exp.Alias:
    best = exp.Coalesce(this=exp.Max(this=score), expressions=[_number(0)])
    return exp.Alias(this=best, alias=exp.to_identifier("score"))


def _view(name: str, alias: str | None = None) -> exp.Table:
    return exp.table_(name, db="blobsql", alias=alias)


def _number(value: float) -> exp.Condition:
    return exp.Literal(this=literal(value), is_string=False)


def _bytes(value: bytes) -> exp.Condition:
    return exp.Anonymous(this="decode", expressions=[exp.convert(value.hex()), exp.convert("hex")])


def _call(function: str, *arguments: exp.Condition) -> exp.Condition:
    call = exp.Anonymous(this=function, expressions=list(arguments))
    return exp.Dot(this=exp.to_identifier("blobsql"), expression=call)
