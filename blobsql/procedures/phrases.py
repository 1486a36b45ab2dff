"""Turn phrases into descriptors, with a collection's text model and a cache of recent ones.

A query can't write rows, so the cache is a folder beside the model's file.
"""

import json
from collections.abc import Iterator, Sequence

from blobsql import disk_cache
from blobsql.errors import PhraseError
from blobsql.model.recipe import Scope
from blobsql.store import cache_scope, text_models, vocabularies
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
    new = {key: x for key, x in zip(keys, phrases, strict=True) if key not in known}

    def described() -> Iterator[tuple[bytes, bytes]]:
        """Yield the new keys with their descriptors. The vocabulary's words need no model."""
        texts = {key: normalization.normalize(x) for key, x in new.items() if scope == "blob"}
        listed = vocabularies.descriptors(session, collection, set(texts.values()))
        yield from ((key, listed[x]) for key, x in texts.items() if x in listed)
        if unread := {key: x for key, x in new.items() if texts.get(key) not in listed}:
            buffer, space = text_models.mapped(session, digest), features.find(feature, scope).space
            read = phrase_encoder.read(buffer, recipe, words, unread.values(), session.check_cancel)
            yield from zip(unread, map(space.encode, read), strict=True)

    try:
        for key, descriptor in described() if new else ():
            known[key] = descriptor
            if tenant:
                disk_cache.put(folder, tenant + key, descriptor)
    except PhraseError:
        raise
    except (LookupError, TypeError, ValueError) as error:  # a writer can store any bytes
        raise text_models.damaged(digest) from error
    return [{feature: known[key]} for key in keys]
