"""What typed text is taken to mean. Weights are left out, since benchmarks decide those."""

import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blobsql
from blobsql.interpretation import word_classes
from blobsql.interpretation.interpreter import Searchable, interpret
from blobsql.language import tree
from blobsql.vision.models.objects.joint_space import vocabulary

WITH_MODEL = Searchable(True, frozenset(vocabulary()), frozenset(vocabulary("surfaces")))
WITH_LABELS = Searchable(False, frozenset(["cow", "traffic light"]))
TODAY = date(2024, 3, 1)


def read(text, searchable=WITH_MODEL):
    return re.sub(r" WEIGHT [\d.]+", "", str(interpret(text, searchable, TODAY)))


def shows(scene, *things):
    return f"blend(scene({tree.literal(scene)}), {', '.join(map(tree.literal, things))})"


def unknown(scene, thing=None):
    """Return the reading of one phrase whose noun the vocabulary lacks."""
    whole = f"scene({tree.literal(scene)})"
    return f"blend({whole}, {tree.literal(thing or scene.lower())} OR {whole})"


@pytest.mark.parametrize(
    ("typed", "things"),
    [
        ("a cup", ["cup"]),
        ("pizza, wine", ["pizza", "wine"]),
        ("a cup with a fork", ["cup", "fork"]),
        ("kids' toys", ["kids' toy"]),
        ("weight lifting", ["weight"]),
        ("black and decker drill", ["black and decker drill"]),
        ("apple and orange and pear", ["apple", "orange", "pear"]),
        ("Woman in a red dress", ["woman", "red dress"]),
        ("man talking on the phone", ["man", "phone"]),
        ("a parking meter in front of a building", ["parking meter", "building"]),
        ("a drawing of a horse", ["horse"]),
        ("glasses and knives", ["glasses", "knife"]),
        ("a bus at a traffic light", ["bus", "traffic light"]),
        ("a herd of cows close to a fence", ["cow", "fence"]),
        ("a close up shot of a pair of scissors", ["scissors"]),
        ("Fahrrad und Auto", ["fahrrad", "auto"]),
        ("perro y gato", ["perro", "gato"]),
        ("狗和猫", ["狗", "猫"]),
        ("犬と猫", ["犬", "猫"]),
    ],
)
def test_a_description_is_its_scene_and_its_things(typed, things):
    assert read(typed) == shows(typed, *things)


@pytest.mark.parametrize(
    "typed",
    [
        "line art", '32" tv', "32 inch tv", "bmw i3", "b52", '"fish and chips"', "no parking sign",
        "comic sans", "1967 mustang", "ひとり", "traffic light", "shot glass",
    ],
)  # fmt: skip
def test_an_unknown_noun_is_a_thing_or_a_kind_of_picture(typed):
    assert read(typed) == unknown(typed, typed.strip('"'))


@pytest.mark.parametrize(
    "typed",
    [
        "screenshot",
        "black and white photo",
        "blurry shots",
        "out of focus",
        "dark blue",
        "???",
        "no",
    ],
)
def test_what_names_no_thing_is_a_scene(typed):
    assert read(typed) == f"scene('{typed}')"


@pytest.mark.parametrize("others", ["no other people", "nobody else", "no one else"])
def test_excluding_others_keeps_the_subject(others):
    assert "NOT" not in read(f"a surfer, {others}")


@pytest.mark.parametrize(
    ("typed", "kept", "excluded"),
    [
        ("street no cars", ["street", "street"], ["car"]),
        ("street with no cars", ["street", "street"], ["car"]),
        ("street without cars, buses or vans", ["street", "street"], ["car", "bus", "van"]),
        ("street without cars and buses", ["street", "street"], ["car", "bus"]),
        ("dogs but not cats", ["dogs", "dog"], ["cat"]),
        ("dog -cat", ["dog", "dog"], ["cat"]),
        ("dog (no cat)", ["dog", "dog"], ["cat"]),
        ("no people, beach", ["beach", "beach"], ["person"]),
        ("no people and a dog", ["dog", "dog"], ["person"]),
        ("nobody on the beach", ["beach", "beach"], ["person"]),
        ("man not wearing a hat", ["man", "man"], ["hat"]),
        ("dog without a leash on a beach", ["dog on a beach", "dog", "beach"], ["leash"]),
    ],
)
def test_what_is_excluded_leaves_the_scene(typed, kept, excluded):
    assert read(typed) == shows(*kept) + "".join(f" AND NOT '{x}'" for x in excluded)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("no people", "NOT 'person'"),
        ("Hund ohne Menschen", f"{unknown('Hund')} AND NOT 'menschen'"),
        ("plage sans personnes", f"{unknown('plage')} AND NOT 'personnes'"),
        ("собака без людей", f"{unknown('собака')} AND NOT 'людей'"),
        ("人のいない海", f"{unknown('海')} AND NOT '人'"),
        ("not blurry", "NOT scene('blurry')"),
        ("cat, dog or rabbit", "blend(scene('cat, dog or rabbit'), 'cat' OR 'dog' OR 'rabbit')"),
        ("Katze oder Hund", "blend(scene('Katze oder Hund'), 'katze' OR 'hund')"),
        ("two cows", "blend(scene('two cows'), 'cow', (count('cow') >= 2 AND count('cow') <= 3))"),
        ("exactly 3 men", "blend(scene('exactly 3 men'), 'man', count('man') = 3)"),
        ("one cow", "blend(scene('one cow'), 'cow', count('cow') = 1)"),
        ("show me photos of a cat", shows("a cat", "cat")),
        ("☂️", unknown("☂")),
        ("IMG_4821", "named('IMG_4821')"),
        ("beach.JPG", "named('beach.JPG')"),
        ("a380", f"named('a380') OR {unknown('a380')}"),
        ("", "named('')"),
        ("cat in 2016", f"{shows('cat', 'cat')} AND taken('2016')"),
        ("cat, not in 2016", f"{shows('cat', 'cat')} AND NOT taken('2016')"),
        ("peugeot 2099", unknown("peugeot 2099")),
    ],
)
def test_other_forms(typed, meant):
    assert read(typed) == meant


@pytest.mark.parametrize(
    ("typed", "periods"),
    [
        ("2021", ["2021"]),
        ("august 2021", ["2021-08"]),
        ("Sept. 2021", ["2021-09"]),
        ("2021-08-14", ["2021-08-14"]),
        ("2021/8/4", ["2021-08-04"]),
        ("August 14, 2021", ["2021-08-14"]),
        ("photos taken on the 14th of August 2021", ["2021-08-14"]),
        ("14/08/2021", ["2021-08-14"]),
        ("08/14/2021", ["2021-08-14"]),
        ("03.04.2021", ["2021-04-03"]),
        ("03/04/2021", ["2021-03-04", "2021-04-03"]),
        ("2019 or 2021", ["2019", "2021"]),
        ("2019-2021", ["2019..2021"]),
        ("between may 2019 and 2021", ["2019-05..2021"]),
        ("from march 2021 to 2021", ["2021-03..2021"]),
        ("before 2020", ["..2019"]),
        ("after december 2020", ["2021-01.."]),
        ("since 2020", ["2020.."]),
        ("yesterday", ["2024-02-29"]),
        ("last year", ["2023"]),
    ],
)
def test_dates(typed, periods):
    assert read(typed) == " OR ".join(f"taken('{x}')" for x in periods)


def test_things_weigh_less_the_more_else_a_text_says():
    def share_of_scene(text):
        weights = [getattr(x, "factor", 1) for x in interpret(text, WITH_MODEL, TODAY).operands]
        return weights[0] / sum(weights)

    texts = "a cat and a sofa", "a cat on a sofa", "a black cat is sleeping on a big sofa"
    first, second, third = map(share_of_scene, texts)
    assert first < 0.5 < second < third
    assert share_of_scene("an orange and a pear") == first


def test_a_collection_without_a_model_is_searched_by_its_labels_and_names():
    assert read("two cows in Devon, no traffic light", WITH_LABELS) == (
        "count(label('cow')) = 2 AND named('devon') AND NOT label('traffic light')"
    )


PIECES = sorted(
    {*word_classes.NO, *word_classes.WITHOUT_AFTER, *"'\"“”(),.-:/\\ 和と²"}
    | {"and", "or", "with", "a", "of", "two", "at least", "3+", "dogs", "red", "b1", "weight"}
    | {"2021", "before", "between", "31/02/2021", "may", "IMG_1", "no one", "running", "\0"}
)


@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join))
def test_any_text_becomes_a_query_that_can_be_typed(text):
    for searchable in (WITH_MODEL, WITH_LABELS):
        query = interpret(text, searchable, TODAY)
        assert blobsql.parse(str(query)) == query
        assert not any(isinstance(x, tree.BlobId | tree.ImageId | tree.Bound) for x in query.walk())


@pytest.mark.parametrize(
    "piece", ["dog, ", "no a", " no a,", "'a ", "a/", "2021 or ", "a_", "a or b, "]
)
def test_the_longest_text_is_read_and_a_longer_one_refused(piece):
    text = (piece * 2000)[:2000]
    for searchable in (WITH_MODEL, WITH_LABELS):
        blobsql.parse(str(interpret(text, searchable, TODAY)))
    with pytest.raises(blobsql.UsageError, match="limit of 2,000 characters"):
        interpret(text + "x", WITH_MODEL, TODAY)
