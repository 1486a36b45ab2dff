"""Compile a plan to the SELECT that defines its result."""

from sqlglot import exp, parse_one

from blobsql.features import distance_function
from blobsql.language.operators import COMPLEMENT_SQL, SIMILARITY_SQL
from blobsql.language.plan import Match, Negation, Pair, Step, Term
from blobsql.language.tree import literal

_VIEWS = {"blob": "descriptors", "image": "image_descriptors"}


def compile_plan(step: Step, collection: str) -> str:
    """Return one SELECT giving `image_id, score` for every image of a collection."""
    statement = _Statement(collection)
    score = statement.score(step)
    select = statement.select.select("image.id AS image_id", score.as_("score"), copy=False)
    return select.where(statement.in_collection("image"), copy=False).sql("postgres", pretty=True)


class _Statement:
    """The SELECT under construction: a named subquery for each term, and a join for each step."""

    def __init__(self, collection: str) -> None:
        self.select = exp.Select().from_(_view("images", "image"))
        self._collection = collection
        self._counts: dict[str, int] = {}

    def in_collection(self, alias: str) -> exp.Condition:
        return exp.column("collection", alias).eq(self._collection)

    def score(self, step: Step) -> exp.Condition:
        """Add what a step needs, and return its score for the row `image`."""
        if isinstance(step, Match | Pair):
            name = self._term(step)
            self.select.join(name, on=f"{name}.image_id = image.id", join_type="left", copy=False)
            return exp.Coalesce(this=exp.column("score", name), expressions=[_number(0)])
        if isinstance(step, Negation):
            return _call(COMPLEMENT_SQL, self.score(step.operand), _number(step.cutoff))

        rows = [(self.score(operand), _number(weight)) for operand, weight in step.operands]
        combined = _call(step.operator.sql, exp.column("score"), exp.column("weight"))
        operands = exp.values(rows, alias="operand", columns=["score", "weight"])
        name = self._name(step.operator.sql.removeprefix("fuzzy_"))
        subquery = exp.select(combined.as_("score")).from_(operands).subquery()
        lateral = exp.Lateral(this=subquery, alias=exp.TableAlias(this=exp.to_identifier(name)))
        self.select.join(lateral, join_type="cross", copy=False)
        return exp.column("score", name)

    def _term(self, term: Term) -> str:
        if isinstance(term, Match):
            select = self._rows(term).select(
                "candidate.image_id", exp.Max(this=_similarity(term)).as_("score")
            )
            return self._define("term", select.group_by("candidate.image_id"), term.text)

        first, second = (self._operand(operand) for operand in (term.first, term.second))
        score = f"max(least(j.score, k.score, greatest({term.relation.sql}, 0))) AS score"
        select = (
            exp.select("j.image_id", parse_one(score, dialect="postgres"))
            .from_(f"{first} AS j")
            .join(f"{second} AS k", on="k.image_id = j.image_id AND k.id <> j.id")
            .join(_view("images", "image"), on="image.id = j.image_id")
            .group_by("j.image_id")
        )
        return self._define("term", select, term.text)

    def _operand(self, match: Match) -> str:
        columns = (
            f"candidate.{name}" for name in ("image_id", "id", "number", "x", "y", "borders")
        )
        select = self._rows(match).select(*columns, _similarity(match).as_("score"))
        # Materialised, so that distances are computed for each blob rather than for each pair.
        return self._define("operand", select, match.text, materialized=True)

    def _rows(self, match: Match) -> exp.Select:
        """Select from each `candidate` that may match, beside the `example`."""
        view = _VIEWS[match.scope]
        select = exp.Select().from_(_view(view, "candidate")).where(self.in_collection("candidate"))
        if match.stored is not None:
            key = exp.column("id" if match.scope == "blob" else "image_id", "example")
            select = select.join(_view(view, "example"), on=key.eq(match.stored))
        elif match.parts:
            literals = (
                exp.Anonymous(
                    this="decode", expressions=[exp.convert(p.descriptor.hex()), exp.convert("hex")]
                ).as_(p.feature)
                for p in match.parts
            )
            select = select.join(exp.select(*literals).subquery("example"), join_type="cross")
        if match.min_area:
            select = select.where(exp.column("area", "candidate") >= _number(match.min_area))
        return select.where("candidate.center") if match.center else select

    def _define(
        self, kind: str, select: exp.Select, text: str, materialized: bool | None = None
    ) -> str:
        name = self._name(kind)
        select.add_comments([text])
        self.select.with_(name, select, materialized=materialized, copy=False)
        return name

    def _name(self, kind: str) -> str:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        return f"{kind}_{self._counts[kind]}"


def _similarity(match: Match) -> exp.Condition:
    total: exp.Condition | None = None
    for part in match.parts:
        pair = (exp.column(part.feature, alias) for alias in ("example", "candidate"))
        distance = _call(distance_function(part.feature, match.scope), *pair)
        if part.weight != 1:
            distance = exp.Mul(this=_number(part.weight), expression=distance)
        total = distance if total is None else exp.Add(this=total, expression=distance)
    return _call(SIMILARITY_SQL, total or _number(0))


def _view(name: str, alias: str) -> exp.Table:
    return exp.table_(name, db="blobsql", alias=alias)


def _number(value: float) -> exp.Condition:
    return exp.Literal(this=literal(value), is_string=False)


def _call(function: str, *arguments: exp.Condition) -> exp.Condition:
    call = exp.Anonymous(this=function, expressions=list(arguments))
    return exp.Dot(this=exp.to_identifier("blobsql"), expression=call)
