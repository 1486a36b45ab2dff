"""The examples in the README, the docs and examples/ run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from skimage import data_dir

import blobsql
import towers
from blobsql.cli import main
from project import ROOT, blocks, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def psql(url, *arguments, script=None):
    return run(url, "-m", "blobsql", "psql", "-XAv", "ON_ERROR_STOP=1", *arguments, script=script)


@pytest.fixture(scope="module")
def demo(new_database, tmp_path_factory):
    with new_database() as url, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("demo"))
        assert CliRunner().invoke(main, ["--db", url, "init"]).exit_code == 0
        output = CliRunner().invoke(main, ["--db", url, "demo"], catch_exceptions=False).stdout
        yield url, output


@pytest.fixture(scope="module")
def with_words(new_database, tmp_path_factory):
    """Yield a database whose default collection has real models, and a folder with its photos."""
    towers.real("objects")
    folder = tmp_path_factory.mktemp("words")
    (folder / "photos").mkdir()
    for name in ("coffee.png", "chelsea.png", "motorcycle_left.png", "astronaut.png"):
        shutil.copy(Path(data_dir, name), folder / "photos")
    shutil.copy(Path(data_dir, "rocket.jpg"), folder / "upload.jpg")
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            db.ingest(folder / "photos", recipe="objects", jobs=1)
        yield url, folder


def test_the_demo_says_what_to_type_next(demo):
    url, output = demo
    assert "14 added" in output
    show, query, select, *_ = (shlex.split(x)[1:] for x in output.split("Next\n")[1].splitlines())
    for command in (show, query):
        assert CliRunner().invoke(main, ["--db", url, *command]).exit_code == 0
    assert "(5 rows)" in psql(url, *select[1:])


def test_the_psql_walk_through(demo):
    url, _ = demo
    script = "".join(blocks("docs/psql.md", "sql")) + "\\echo :seventh\n"
    lines = psql(url, script=script).splitlines()
    (seventh,) = (line.split("|") for line in lines if line.startswith("7|"))
    assert seventh[1] == lines[-1]
    why = [line.split("|") for line in lines if line.startswith("like(b")]
    assert [row[2] for row in why] == ["color", "texture"] * 2
    assert sorted(row[6] for row in why) == ["f", "f", "t", "t"]
    assert float(why[0][7]) == pytest.approx(float(seventh[3]), abs=5e-4)


@pytest.mark.parametrize("page", ["docs/sql.md", "docs/teaching.md", "docs/words.md", "README.md"])
def test_sql_examples_give_rows(with_words, page):
    output = psql(with_words[0], script="".join(blocks(page, "sql")))
    assert "rows)" in output
    assert "(0 rows)" not in output


def test_the_guide(with_words):
    url, folder = with_words
    create, *questions = blocks("docs/guide.md", "sql")
    psql(url, script=create)
    run(url, "-m", "blobsql", "worker", "--once", "--root", folder / "photos")
    output = psql(url, script="".join(questions))
    assert "(0 rows)" not in output
    assert "id|title\n3|Scratching post\n(1 row)" in output


def test_query_examples_run(demo):
    texts = [x for page in PAGES for block in blocks(page, "query") for x in block.splitlines()]
    assert len(texts) > 5
    with blobsql.connect(demo[0]) as db:
        for text in texts:
            assert len(db.collection("demo").query(text, 3, bindings={"tiger": 1, "grass": 2})) == 3


@pytest.mark.parametrize("page", ["docs/python.md", "README.md"])
def test_python_examples_run(with_words, monkeypatch, page):
    url, folder = with_words
    monkeypatch.chdir(folder)
    assert str(folder / "photos") in run(url, "-", script="".join(blocks(page, "python")))


def test_the_inspection_example(demo):
    variables = ["-v", "example=coffee.png", "-v", "other=chelsea.png"]
    output = psql(demo[0], *variables, "-f", ROOT / "examples/inspect.sql")
    assert {line.split("|")[2] for line in output.splitlines()[-4:-1]} == {
        "color",
        "texture",
        "background",
    }


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs/cli.md").read_text()
    for name, command in main.commands.items():
        (section,) = re.findall(rf"^## {name}\n(.*?)(?=^## |\Z)", manual, re.M | re.S)
        usage = re.search(rf"`blobsql {name}\b[^`]*`", section)[0]
        assert set(re.findall(r"--[\w-]+", usage)) <= {y for x in command.params for y in x.opts}
        if "the options of `query`" in section:
            section += manual.split("## query\n")[1].split("\n## ")[0]
        for page in re.findall(r"\[(\w+\.md)\]", section):
            section += (ROOT / "docs" / page).read_text()
        options = {max(x.opts, key=len) for x in command.params if x.opts[0].startswith("-")}
        words = options | set(getattr(command, "commands", ()))
        assert not {word for word in words - {"--db", "--device"} if word not in section}, name


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall("^#+ (.*)", path.read_text().lower(), re.M)
                slugs = {re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings}
                assert anchor in slugs, (page.name, target, anchor)
