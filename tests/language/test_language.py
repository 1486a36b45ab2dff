import random
import subprocess
import sys

import psycopg
import pytest

import blobsql
import paintings
from blobsql import (
    QueryError,
    above,
    center,
    count,
    image,
    label,
    left_of,
    like,
    near,
    parse,
    phrase,
    same,
    sketch,
)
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
        ("b1 and not :x or i2", like(1) & ~like(":x") | image(2)),
        ("like(a  red car, max_area=.1)", like("a red car", max_area=0.1)),
        ("same(car AND sketch(color='red'))", same(like("car") & sketch(color="red"))),
        ("above(person, near(horse, 'b52'))", above("person", near("horse", phrase("b52")))),
        ("count(label(cow)) ≥ 2 and count(b1)==0", (count(label("cow")) >= 2) & (count(1) == 0)),
        ("not count(cat or dog) < 3", ~(count(like("cat") | like("dog")) < 3)),
    ],
)
def test_text_and_builder_give_one_tree_which_prints_back(text, built):
    assert parse(text) == built
    assert parse(str(built)) == built


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("red car and not truck", "'red car' AND NOT 'truck'"),
        ("like(b1) or B2 or like('dog')", "like(b1) OR b2 OR like('dog')"),
        ("dog's bowl or t-shirt -- a comment", "'dog''s bowl' OR 't-shirt'"),
        ("2 dogs weight .5 and boeing 747", "'2 dogs' WEIGHT 0.5 AND 'boeing 747'"),
        ("wine label and dog near a tree", "'wine label' AND 'dog near a tree'"),
        ("android or b52s or b12-vitamin or not-so-big", None),
        ("“red car” and ‘dog’s bed’", "'red car' AND 'dog’s bed'"),
        ("„Hund“ or « chien » or 「犬」", "'Hund' OR 'chien' OR '犬'"),
        ("near（狗，猫）", "near('狗', '猫')"),
        ("कुत्ता and كلب أسود and 🐕", "'कुत्ता' AND 'كلب أسود' AND '🐕'"),
        ("or\u0301gano\u00a0and\u3000cafe\u0301", "'or\u0301gano' AND 'cafe\u0301'"),
    ],
)
def test_plain_typing_is_read_as_phrases(typed, read):
    assert str(parse(typed)) == (read or " OR ".join(f"'{x}'" for x in typed.split(" or ")))


@pytest.mark.parametrize("first", [like(1), phrase("dog"), sketch(x=1), image(1)])
def test_python_keywords_cannot_combine_queries(first):
    with pytest.raises(TypeError, match="&"):
        _ = first and like(2)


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
    (
        "b1 and tiger",
        '"tiger" is a phrase at line 1, column 8; the recipe blobworld can\'t search by words',
    ),
    ("b1 or red adn blue", 'by words; if "adn" is AND, correct it'),
    ("b1 ANDD b2", 'unexpected "ANDD" at line 1, column 4; if "ANDD" is AND, correct it'),
    ("NOTT like(b1)", 'if "NOTT" is NOT, correct it'),
    ("dog not cat", 'unexpected "not" at line 1, column 5; write AND NOT'),
    ("dog Without a cat", 'unexpected "Without" at line 1, column 5; write AND NOT'),
    ("dog -cat", 'unexpected "-" at line 1, column 5; write NOT'),
    ("dog & cat", 'unexpected "&" at line 1, column 5; write AND'),
    ("dog, cat", 'unexpected "," at line 1, column 4; expected AND, OR or the end'),
    ("b1 or 'dog", "at line 1, column 7; the quote is never closed"),
    ("b1 or ' '", "the quotes hold no words at line 1, column 7"),
    ("count(b1)", "at line 1, column 10; expected a comparison such as >= 2"),
    ("count(b1) > 1.5", 'can\'t count to "1.5" at line 1, column 13'),
    ("count(near(b1, b2)) > 1001", "limit of 2,000 counted blobs at line 1, column 1"),
    ("near(b1, count(b2) > 1)", "a count is about an image, not a blob at line 1, column 10"),
    ("same(b1 AND i1)", "a whole image has no position at line 1, column 13"),
    ("same(b1 WEIGHT 0.5)", "misplaced WEIGHT at line 1, column 9"),
    ("like(b1, min_area=.5, max_area=.1)", "min_area is above max_area at line 1, column 23"),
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


def test_small_words_are_not_taken_for_mistyped_keywords():
    assert parser.mistyped(["a", "dog", "on", "an", "oar", "to"]) == ""


def test_why_shows_the_reading_and_each_step_and_bind_its_blob(db, cli, photos):
    db.ingest(photos)
    shown = cli("why", "not :q weight .5 and b2", "0.png", "--bind", f"q={photos / '0.png'}@.5,.5")
    picked = db.segment(photos / "0.png").at(0.5, 0.5)
    assert f"{picked.area:.0%}" in shown.stderr.partition("Picked from 0.png:")[2]
    assert "Read as: NOT :q WEIGHT 0.5 AND b2" in shown.stderr
    steps = ":q scores 1.0000, 0.0000 after NOT, 0.5000 after WEIGHT 0.5  (decided)"
    assert shown.stdout.splitlines()[:3] == ["i1 scores 0.5000", "", steps]


def test_carets_stand_under_the_fault():
    with pytest.raises(QueryError) as caught:
        parse("like(b1) AND\n\tleft_off(b2, b3)")
    assert caught.value.detail == " left_off(b2, b3)\n ^^^^^^^^"
    assert caught.value.span == (14, 22)


def test_queries_at_the_limits_run_and_compile(db, sql):
    paintings.ingest(db, range(2))
    deep = like(1)
    for level in range(parser.MAX_NESTING - 1):
        deep = like(2) & deep.weight(0.9) if level % 2 else like(2, color=1000) | deep.weight(1e-9)
    for query in (deep, " OR ".join(["above(b1, b2)"] * (parser.MAX_TERMS // 2))):
        found = {row.image_id: row.score for row in db.query(query)}
        assert dict(sql(db.compile(query))) == pytest.approx(found)


def test_any_text_gives_a_tree_or_a_located_error():
    seeded = random.Random(0)
    pieces = [
        *"like left_of sketch center AND or NOT WEIGHT b1 i2 :x color true nan same label".split(),  # noqa: SIM905
        *"( ( ) ) , = 0.5 1e9 - . ' \" 'red' -- \\ é ſ İ ٣ \ud800 \0".split(),  # noqa: SIM905
        *[" ", " ", "\n", "\r", "like(b1)", "count(x)>=2", "“", "”", "’", "b" + "9" * 5000],
    ]
    valid = "NOT like(:a, color=1) WEIGHT 0.5 AND (above(sketch(x=0), center(i2)) OR a dog)"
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


def test_the_parser_keeps_its_tables_and_replaces_damaged_ones(tmp_path):
    script = f"""
import sys, lark, numpy, blobsql.language.relations
sys.pycache_prefix, sys.dont_write_bytecode = {str(tmp_path)!r}, False
print(blobsql.parse("b1 and not b2"))
"""

    def parsed():
        assert subprocess.check_output([sys.executable, "-c", script]) == b"b1 AND NOT b2\n"
        (tables,) = tmp_path.rglob("parser.tables")
        return tables, tables.stat().st_mtime_ns

    tables, written = parsed()
    assert parsed() == (tables, written)
    tables.write_bytes(tables.read_bytes()[:500])
    parsed()
    assert tables.stat().st_size > 500
