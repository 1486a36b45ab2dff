"""Compile a plan to the SELECT that defines its result.

Each step is a lateral subquery on one image. So the time is linear whatever the planner estimates,
and a condition or a join added round the SELECT spares the images that it leaves out. Relations and
counts read their operands' scores from arrays, by blob number, so that each is computed once.
Every join is also on `shard`, which Citus needs to see.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from sqlglot import exp, parse_one

from blobsql.language.operators import COMPLEMENT_SQL
from blobsql.language.plan import (
    Combination,
    ConditionTerm,
    CountTerm,
    Expression,
    Formula,
    LabelTerm,
    Match,
    Negation,
    Plan,
    RelationTerm,
    SameTerm,
    Term,
)
from blobsql.language.relations import MAY_BE_DUPLICATES_SQL, SCORE_STEPS
from blobsql.language.tree import literal
from blobsql.model.recipe import Scope
from blobsql.vision.features import distance_function

_VIEWS = {"blob": "blobsql.descriptors", "image": "blobsql.image_descriptors"}


def compile_plan(step: Plan, collection: str, check_cancel: Callable[[], None]) -> str:
    """Return one SELECT giving `image_id, score` for every image of a collection."""
    statement = _Statement(collection, check_cancel)
    score = statement.formula(step, statement.select, statement.term)
    select = statement.select.select("image.id AS image_id", score.as_("score"), copy=False)
    select.where(exp.column("collection", "image").eq(collection), "NOT image.retired", copy=False)
    return select.sql("postgres", pretty=True, max_text_width=100)


class _Statement:
    """The SELECT under construction. Its methods add what a node needs, and return its score."""

    def __init__(self, collection: str, check_cancel: Callable[[], None]) -> None:
        self._collection, self._check_cancel = collection, check_cancel
        self.select = exp.Select().from_("blobsql.image AS image")
        self._counts: Counter[str] = Counter()
        self._examples: dict[Match, str] = {}
        self._arrays: dict[tuple[Expression, bool], str] = {}

    def formula(
        self, formula: Formula[Any], select: exp.Select, term: Callable[[Any], exp.Condition]
    ) -> exp.Condition:
        """Return the SQL for a formula's score, adding its subqueries to `select`."""
        match formula:
            case Negation(operand, cutoff):
                return _call(COMPLEMENT_SQL, self.formula(operand, select, term), _number(cutoff))
            case Combination(operator, operands):
                rows = [(self.formula(x, select, term), _number(w)) for x, w in operands]
                values = exp.values(rows, alias="operand", columns=["score", "weight"])
                combined = _call(operator.sql, exp.column("score"), exp.column("weight"))
                aggregate = exp.select(combined.as_("score")).from_(values, copy=False)
                name = self._join(select, operator.sql.removeprefix("fuzzy_"), aggregate)
                return exp.column("score", name)
            case other:
                return term(other)

    def term(self, term: Term) -> exp.Condition:
        """Return the SQL for a term's score on the row `image`."""
        if isinstance(term, ConditionTerm):
            return self._condition(term)
        if isinstance(term, CountTerm):
            things = self._ranked(term)
            return self.formula(
                term.formula,
                self.select,
                lambda n: _sql(f"coalesce({things}[{n}], 0)" if n else "1"),
            )
        candidates = _rows("candidate", term.scope if isinstance(term, Match) else "blob")
        best = _sql("coalesce(max(:score), 0)", score=self._blob(term, candidates))
        candidates.select(best.as_("score"), copy=False)
        return exp.column("score", self._join(self.select, "term", candidates, term.text))

    def _condition(self, term: ConditionTerm) -> exp.Condition:
        """Return the SQL for 1 if the row `image` meets a condition, and for 0 if not.

        A CTE lists the images that meet it. The test against that list is a lateral subquery,
        because Citus allows no subquery in the VALUES that an operator aggregates. It reads the
        image's row again, because Citus allows no lateral subquery without a table.
        """
        arguments = exp.Literal.string(self._collection), exp.Literal.string(term.argument)
        ids = exp.Explode(this=_call(f"images_{term.function}", *arguments))
        name = self._name(term.function)
        self.select.with_(name, exp.select(ids.as_("id")), materialized=True, copy=False)
        met = _sql(f"CASE WHEN candidate.id IN (SELECT id FROM {name}) THEN 1::float8 ELSE 0 END")
        lateral = exp.select(met.as_("score")).from_("blobsql.image AS candidate")
        lateral.where("candidate.id = image.id AND candidate.shard = image.shard", copy=False)
        return exp.column("score", self._join(self.select, "term", lateral, term.text))

    def _blob(self, expression: Expression, candidates: exp.Select) -> exp.Condition:
        """Return the SQL for an expression's score on the blob `candidate`."""
        match expression:
            case Match():
                return self._similarity(expression)
            case LabelTerm(label=label):
                equal = "blobsql.fold(candidate.label) = blobsql.fold(:label)"
                return _sql(
                    f"CASE WHEN {equal} THEN 1::float8 ELSE 0 END", label=exp.convert(label)
                )
            case SameTerm(formula=formula):  # Citus allows no subquery in VALUES, but an array
                return self.formula(formula, candidates, self._element)
            case RelationTerm():
                return self._element(expression)

    def _element(self, expression: Expression) -> exp.Condition:
        return _sql(f"{self._array(expression)}[candidate.number]")

    def _array(self, expression: Expression, suppressed: bool = False) -> str:
        """Return the name of an array of each blob's score.

        If `suppressed`, a blob scores 0 where a possible duplicate of it scores higher.
        """
        if (key := (expression, suppressed)) not in self._arrays:
            if suppressed:
                rounded = _rounded(scores := self._array(expression))
                better = f"({rounded['k']}, j.number) > ({rounded['j']}, k.number)"
                beaten = f"{better} AND {MAY_BE_DUPLICATES_SQL}"
                select = _over_pairs(f"min(CASE WHEN {beaten} THEN 0 ELSE {scores}[j.number] END)")
            elif isinstance(expression, RelationTerm):
                select = _over_pairs(self._best_pair(expression))
            else:
                select = _rows("candidate")
                score = self._blob(expression, select)
                array = _sql("array_agg(:score ORDER BY candidate.number)", score=score)
                select.select(array.as_("scores"), copy=False)
            name = self._join(
                self.select, "things" if suppressed else "blobs", select, expression.text
            )
            self._arrays[key] = f"{name}.scores"
        return self._arrays[key]

    def _best_pair(self, pair: RelationTerm) -> str:
        p, q = (
            self._array(x, pair.suppress_duplicates and pair.same_kind)
            for x in (pair.first, pair.second)
        )
        other = "k.id <> j.id"
        if pair.suppress_duplicates and not pair.same_kind:
            rival = "{k} >= {j}".format(**_rounded(p)) + " OR {j} >= {k}".format(**_rounded(q))
            other += f" AND NOT (({rival}) AND {MAY_BE_DUPLICATES_SQL})"
        score = f"least({p}[j.number], {q}[k.number], greatest({pair.relation.sql}, 0))"
        return f"max(CASE WHEN {other} THEN {score} ELSE 0 END)"

    def _ranked(self, count: CountTerm) -> str:
        """Return the name of an array of the different things' scores, highest first."""
        score = f"{self._array(count.operand, count.suppress_duplicates)}[candidate.number]"
        array = _sql(f"array_agg({score} ORDER BY {score} DESC)")
        select = _rows("candidate").select(array.as_("scores"), copy=False)
        return f"{self._join(self.select, 'ranked', select, count.text)}.scores"

    def _similarity(self, match: Match) -> exp.Condition:
        distances = []
        for feature, weight in ((part.feature, part.weight) for part in match.parts):
            function = distance_function(feature, match.scope)
            example = f"(SELECT {feature} FROM {self._example(match)})"
            factor = "" if weight == 1 else f"{literal(weight)} * "
            distances.append(f"{factor}blobsql.{function}({example}, candidate.{feature})")
        arguments = (" + ".join(distances) or "0", *map(literal, match.curve))
        score = f"blobsql.score({', '.join(arguments)})"
        conditions = {
            f"candidate.area >= {np.float32(match.min_area)!s}::real": match.min_area > 0,
            f"candidate.area <= {np.float32(match.max_area)!s}::real": match.max_area < 1,
            "candidate.center": match.center,
        }
        eligible = " AND ".join(sql for sql, applies in conditions.items() if applies)
        return _sql(f"CASE WHEN {eligible} THEN {score} ELSE 0 END" if eligible else score)

    def _example(self, match: Match) -> str:
        """Define a row of the example's descriptors, and return its name."""
        if match not in self._examples:
            if match.stored is None:
                select = exp.select(
                    *(f"decode('{x.descriptor.hex()}', 'hex') AS {x.feature}" for x in match.parts),
                    dialect="postgres",
                )
            else:
                key = exp.column("id" if match.scope == "blob" else "image_id")
                select = exp.select(*(part.feature for part in match.parts))
                select = select.from_(_VIEWS[match.scope]).where(key.eq(match.stored))
            name = self._examples[match] = self._name("example")
            self.select.with_(name, select, materialized=True, copy=False)
        return self._examples[match]

    def _join(self, to: exp.Select, kind: str, select: exp.Select, comment: str = "") -> str:
        self._check_cancel()
        name = self._name(kind)
        select.add_comments([comment] if comment else None)
        alias = exp.TableAlias(this=exp.to_identifier(name))
        lateral = exp.Lateral(this=select.subquery(copy=False), alias=alias)
        to.join(lateral, join_type="cross", copy=False)
        return name

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"


def _rows(alias: str, scope: Scope = "blob") -> exp.Select:
    """Begin a SELECT from the blobs of the row `image`, or from its descriptors as a whole."""
    return exp.Select().from_(f"{_VIEWS[scope]} AS {alias}").where(_in_image(alias))


def _over_pairs(aggregate: str) -> exp.Select:
    """Select an array that has, for each blob `j`, an aggregate over all the blobs `k`."""
    pairs = _rows("j").join(f"{_VIEWS['blob']} AS k", on=_in_image("k"), copy=False)
    pairs.select("j.number", _sql(aggregate).as_("score"), copy=False).group_by(
        "j.number", copy=False
    )
    select = exp.select("array_agg(score ORDER BY number) AS scores")
    return select.from_(pairs.subquery("best", copy=False), copy=False)


def _rounded(scores: str) -> dict[str, str]:
    """Return SQL for the rounded scores of the blobs "j" and "k", read from an array of scores."""
    return {blob: f"round({scores}[{blob}.number] * {SCORE_STEPS})" for blob in "jk"}


def _in_image(alias: str) -> str:
    return f"{alias}.image_id = image.id AND {alias}.shard = image.shard"


def _sql(text: str, **values: exp.Expr) -> exp.Condition:
    """Parse SQL of our own. Whatever a user wrote comes in `values`, for its :placeholders."""
    parsed = parse_one(text, dialect="postgres", into=exp.Condition)
    for placeholder in list(parsed.find_all(exp.Placeholder)):
        placeholder.replace(values[placeholder.name])
    return parsed


def _number(value: float) -> exp.Condition:
    return exp.Literal(this=literal(value), is_string=False)


def _call(function: str, *arguments: exp.Condition) -> exp.Condition:
    call = exp.Anonymous(this=function, expressions=list(arguments))
    return exp.Dot(this=exp.to_identifier("blobsql"), expression=call)
