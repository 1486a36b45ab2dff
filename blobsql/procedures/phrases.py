"""Turn phrases into descriptors, with a collection's text model and a cache of recent ones.

A query can't write rows, so the cache is a folder beside the model's file.
"""

import json
from collections.abc import Sequence

from blobsql import disk_cache
from blobsql.errors import PhraseError
from blobsql.model.recipe import Scope
from blobsql.store import cache_scope, text_models
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Session
from blobsql.vision import features
from blobsql.vision.words import normalization, phrase_encoder


def descriptors(
    session: Session, collection: Snapshot, phrases: Sequence[str], scope: Scope = "blob"
) -> list[dict[str, bytes]]:
    """Return each phrase's descriptors by feature, to compare with blobs or with whole images.

    Raise PhraseError for one that is refused.
    """
    if not phrases:
        return []
    recipe = collection.recipe
    if not (found := phrase_encoder.feature_of(recipe, scope)):
        raise normalization.refusal(
            phrases[0],
            f"the recipe {recipe.name} can't search by words",
            'Give an example such as b12, or make a collection with "--recipe objects".',
        )
    feature, words = found
    digest = text_models.digest_of(session, collection.name)
    # A key holds all that a descriptor depends on.
    model = json.dumps([digest.hex(), feature, recipe.version, recipe.model, recipe.settings])
    keys = [(model + normalization.normalize(phrase)).encode() for phrase in phrases]
    folder, tenant = session.cache_folder() / "phrases", cache_scope.of(session, collection)
    known = {x: value for x in keys if tenant and (value := disk_cache.get(folder, tenant + x))}
    if new := {key: x for key, x in zip(keys, phrases, strict=True) if key not in known}:
        space = features.find(feature, scope).space
        vectors = phrase_encoder.read(
            text_models.mapped(session, digest), recipe, words, new.values(), session.check_cancel
        )
        try:
            for key, vector in zip(new, vectors, strict=True):
                known[key] = space.encode(vector)
                if tenant:
                    disk_cache.put(folder, tenant + key, known[key])
        except PhraseError:
            raise
        except (LookupError, TypeError, ValueError) as error:  # a writer can store any bytes
            raise text_models.damaged(digest) from error
    return [{feature: known[key]} for key in keys]
