import random

import psycopg
import pytest

import blobsql
import paintings
from blobsql import QueryError, above, center, image, left_of, like, parse, sketch
from blobsql.language import parser, tree


@pytest.mark.parametrize(
    ("text", "built"),
    [
        ("like(b1) AND (like(b2) OR left_of(b3, b4))", like(1) & (like(2) | left_of(3, 4))),
        ("like(b1) OR like(b2) AND like(b3)", like(1) | (like(2) & like(3))),
        ("NOT like(b1) WEIGHT .5 AND like(b2)", (~like(1)).weight(0.5) & like(2)),
        ("like(b1) OR like(b2) WEIGHT 1 AND like(b3)", like(1) | like(2).weight(1) & like(3)),
        ("((like(b1) WEIGHT 0.5)) AND (like(b2))", like(1).weight(0.5) & like(2)),
        ("like(b1) AND (like(b2) AND like(b3))", like(1) & like(2) & like(3)),
        ("\ufeffLiKe ( B1,\u00a0COLOR = 2e0 ) -- why\r\n", like(1, color=2)),
        ("like(:Größe, center=TRUE)", like(":größe", center=True)),
        ("like(center(i4)) and not like(I5)", like(center(4)) & ~like(image(5))),
        ('above(sketch(color="it\'s"), like(b2))', above(sketch(color="it's"), 2)),
    ],
)
def test_text_and_builder_give_one_tree_which_prints_back(text, built):
    assert parse(text) == built
    assert parse(str(built)) == built


def test_python_keywords_cannot_combine_queries():
    with pytest.raises(TypeError, match="&"):
        _ = like(1) and like(2)


WRONG = [
    ("like(b1", "query ends early at line 1, column 8"),
    ("like(b1))", 'unexpected ")" at line 1, column 9'),
    ("like(b1)\n  AND lik(b2)", 'unknown term "lik" at line 2, column 7; did you mean "like"?'),
    ("like(b1, colr=1)", 'unknown feature "colr" at line 1, column 10; did you mean "color"?'),
    ("like(b1, semantic=1)", 'unknown feature "semantic" at line 1, column 10'),
    ("like(b1) OR like(b99999)", "unknown blob b99999 at line 1, column 18"),
    (f"like(b{2**64})", f"unknown blob b{2**64} at line 1, column 6"),
    ("like(center(i999))", "unknown image i999 at line 1, column 6"),
    ("like(:tiger)", "unbound name :tiger at line 1, column 6"),
    ("like(b1, color=-1)", '"color=-1" is out of range at line 1, column 10'),
    ("like(b1, color=1e999)", 'number "1e999" is not finite at line 1, column 16'),
    ("like(b1, color=nan)", 'number "nan" is not finite at line 1, column 16'),
    ("like(b1, color=1, COLOR=2)", '"color" is set twice at line 1, column 19'),
    ("like(b1) WEIGHT 2 AND like(b2)", 'weight "2" is out of range at line 1, column 17'),
    ("like(b1) WEIGHT 0.5", "misplaced WEIGHT at line 1, column 10"),
    ("NOT (like(b1) WEIGHT 0.5) AND like(b2)", "misplaced WEIGHT at line 1, column 15"),
    ("left_of(i1, b1)", "a whole image has no position at line 1, column 9"),
    ("like(i1, center=true)", 'unknown feature "center" at line 1, column 10'),
    ("like(sketch(x=0.5), color=1)", 'the example has no "color" to weigh at line 1, column 21'),
    ("like(sketch(color='ornage'))", 'at line 1, column 13; did you mean "orange"?'),
    ("like(sketch(anisotropy=1))", "anisotropy needs a contrast at line 1, column 13"),
    ("like(b1); DROP TABLE x", 'unexpected ";" at line 1, column 9'),
    ("like(b1) \x1b[2J", r'unexpected "\x1b" at line 1, column 10'),
    ("(" * 33 + "like(b1)" + ")" * 33, "limit of 32 levels of nesting at line 1, column 33"),
    ("NOT " * 33 + "like(b1)", "limit of 32 levels of nesting at line 1, column 129"),
    (" OR ".join(["like(b1)"] * 101), "limit of 100 examples at line 1, column 1206"),
    ("like(b1)" + " " * 20_000, "limit of 20,000 characters at line 1, column 20001"),
]


def test_a_wrong_query_gets_the_same_located_message_everywhere(db, sql, cli):
    paintings.ingest(db, range(3))
    for text, expected in WRONG:
        with pytest.raises(QueryError) as in_python:
            db.query(text)
        error = in_python.value
        assert expected in error.message

        with pytest.raises(psycopg.errors.SyntaxError) as in_sql:
            sql("SELECT * FROM blobsql.query(%s)", text)
        assert in_sql.value.diag.message_primary == error.message
        assert error.detail in in_sql.value.diag.message_detail
        assert "Traceback" not in str(in_sql.value)

        command = cli("query", text)
        assert (command.exit_code, command.stderr) == (2, f"error: {error}\n")


def test_carets_stand_under_the_fault():
    with pytest.raises(QueryError) as caught:
        parse("like(b1) AND\n\tleft_off(b2, b3)")
    assert caught.value.detail == " left_off(b2, b3)\n ^^^^^^^^"
    assert caught.value.span == (14, 22)


def test_queries_at_the_limits_run_and_compile(db, sql):
    paintings.ingest(db, range(2))
    deep = like(1)
    for level in range(parser.MOST_NESTING - 1):
        deep = like(2) & deep.weight(0.9) if level % 2 else like(2, color=1000) | deep.weight(1e-9)
    for query in (deep, " OR ".join(["above(b1, b2)"] * (parser.MOST_TERMS // 2))):
        found = {row.image_id: row.score for row in db.query(query)}
        assert dict(sql(db.compile(query))) == pytest.approx(found)


def test_any_text_gives_a_tree_or_a_located_error():
    seeded = random.Random(0)
    pieces = [
        *"like left_of sketch center AND or NOT WEIGHT b1 i2 :x color true nan".split(),  # noqa: SIM905
        *"( ( ) ) , = 0.5 1e9 - . ' \" 'red' -- \\ é ſ İ ٣ \ud800 \0".split(),  # noqa: SIM905
        *[" ", " ", "\n", "\r", "like(b1)", "b" + "9" * 5000],
    ]
    valid = "NOT like(:a, color=1) WEIGHT 0.5 AND (above(sketch(x=0), center(i2)) OR like(b3))"
    trees = 0
    for _ in range(6000):
        start = seeded.randrange(len(valid))
        noise = "".join(seeded.choices(pieces, k=seeded.randrange(4)))
        text = valid[:start] + noise + valid[start + seeded.choice([0, 0, 1, 5, 99]) :]
        try:
            query = parse(text)
        except blobsql.QueryError as error:
            assert 0 <= error.span[0] <= len(text)
            assert " at line " in error.message
            assert error.detail.endswith("^")
            assert str(error).replace("\n", "").isprintable()
        else:
            assert isinstance(query, tree.Query)
            assert parse(str(query)) == query
            trees += 1
    assert 500 < trees < 5500
