"""A collection stores the settings behind its descriptors and scores."""

from dataclasses import replace

import numpy as np
import pytest

import blobsql
import paintings
import towers
from blobsql.vision import recipes
from blobsql.vision.models.projection import calibration, calibration_file
from blobsql.vision.recipes import objects

FRAMES = {
    "objects": "4a29f6a91350cb4fe09122772a0f2f9c",
    "semantic": "d36d68cc8a527a703dcbce5d79e7dfab",
}


@pytest.mark.parametrize("name", FRAMES)
def test_an_upgrade_gives_an_older_collection_every_setting(db, name):
    today = recipes.find(name)
    shipped = towers.first_version(db, replace(today, model={"frame": FRAMES[name]}))
    assert shipped.settings.keys() == today.settings.keys()
    assert list(shipped.weights) == list(today.weights)
    np.testing.assert_array_equal(calibration(shipped), np.load(calibration_file(shipped)))
    assert calibration(towers.first_version(db, replace(today, model={"frame": "other"}))) is None


def test_semantic_has_not_changed_without_a_new_version(db):
    today = recipes.find("semantic")
    assert towers.first_version(db, today) == today


def test_a_release_with_other_settings_changes_no_older_collection(db, tmp_path, monkeypatch):
    pytest.importorskip("transformers", reason=towers.REASON)
    options = towers.write(tmp_path)

    def answers(name, phrase):
        collection = db.collection(name)
        report = collection.ingest([paintings.paint(1)], recipe="objects", options=options, jobs=1)
        texts = phrase, f"scene({phrase})", f"like(b{collection.image(report.ids[0]).blobs[0].id})"
        blobs = collection.segment(paintings.paint(2)).blobs
        return [x.descriptors for x in blobs], *(collection.query(x)[0].score for x in texts)

    before = answers("older", "'red ball'")
    changes = {
        "prompts": {"model": "the {}", "detector": "a {}"},
        "scene_curve": [1, 1],
        "example_curve": [0.1, 1],
        "model_weight": [5, 5],
    }
    newer = replace(objects.RECIPE, version=99, settings=objects.RECIPE.settings | changes)
    monkeypatch.setattr(objects, "RECIPE", newer)
    assert answers("older", "'red ball'") == before
    assert all(x != y for x, y in zip(answers("newer", "'red ball'"), before, strict=True))


def test_a_stored_recipe_without_its_settings_is_refused(db):
    sql = "INSERT INTO blobsql.collection (name, recipe, frozen) VALUES ('bare', %s, '')"
    db.connection.execute(sql, [replace(objects.RECIPE, settings={}).to_json()])
    with pytest.raises(blobsql.SetupError, match="recipe is malformed"):
        db.query("dog", collection="bare")
