"""Names and labels as people type them."""

import pytest

import paintings
from blobsql.errors import UsageError
from blobsql.library import metadata_csv
from blobsql.model.spelling import fold

ALIKE = {
    "café noir": ["cafe\u0301 noir", "CAFÉ\u00a0Noir", " café \u202f noir\u200b", "ｃａｆé\tnoir"],
    "ann's t-shirt": ["Ann’s T\u2011shirt", "\ufeffann's t–shirt"],
    "2019/が.jpg": ["2019\\か\u3099.JPG"],
}


def test_spellings_fold_alike_in_python_and_in_sql(sql):
    for plain, spellings in ALIKE.items():
        for typed in (plain, *spellings):
            assert fold(typed) == sql("SELECT blobsql.fold(%s)", typed)[0][0] == plain
    assert fold("cafe") != fold("café")


@pytest.fixture
def titles(db, sql, tmp_path):
    """Attach each name as a title, and return the titles by the images' stored names."""
    stored = ["2018/a.png", "2019/a.png", "2019/cafe\u0301 1.png", "b.png", "B.png"]
    for seed, name in enumerate(stored):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(paintings.png(seed))
    db.ingest(tmp_path)

    def attach(*names):
        sql("UPDATE blobsql.images SET meta = '{}'")
        db.attach({name: {"title": name} for name in names})
        rows = sql("SELECT meta ->> 'title', path FROM blobsql.images WHERE meta <> '{}'")
        return [dict(rows)[name].removeprefix(f"{tmp_path}/") for name in names]

    return attach


def test_a_table_may_spell_names_its_own_way(titles, tmp_path):
    cafe, both = "2019/cafe\u0301 1.png", ["2018/a.png", "2019/a.png"]
    assert titles("Café\u00a01.PNG", ".\\2018\\A.png", "B.png") == [cafe, "2018/a.png", "B.png"]
    assert titles(f"file://{tmp_path}/2019/caf%C3%A9%201.png") == [cafe]
    assert titles("C:\\Ann\\2018\\a.png", "C:\\Ann\\2019\\a.png") == both
    assert titles("/Volumes/none/2019/a.png", "/Volumes/none/2019/café 1.png") == [both[1], cafe]
    for names, problem in [
        (["b.PNG"], "several images"),
        (["C:\\Ann\\a.png"], "several images"),
        (["2017\\a.png"], "no image"),
        (["C:\\Ann\\2017\\café 1.png", "C:\\Ann\\2018\\a.png"], "no image"),
        ([f"{tmp_path}/2018/café 1.png"], "no image"),
    ]:
        with pytest.raises(UsageError, match=problem):
            titles(*names)


def test_one_name_may_be_spelled_another_way(db, sql, titles):
    ((image,),) = sql("SELECT blobsql.image_id(%s)", "2019\\CAFÉ 1.png")
    assert [x.id for x in db.remove("café\u00a01.png")] == [image]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_excels_unicode_text_is_read(tmp_path, encoding):
    (tmp_path / "m.txt").write_text("\ufeffFile\u00a0name\ttitle\r\na.png\tCafé\r\n", encoding)
    assert metadata_csv.read(tmp_path / "m.txt", None, "utf-8") == {"a.png": {"title": "Café"}}
