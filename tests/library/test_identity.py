"""The rules for same, moved, copied, restored, edited and new pictures, as a table of cases.

A picture is written as a word: its letter is the scene, a following "+" marks an edit of it, and
a "*" other bytes with the same pixels. Image 1 holds scene A, at /a, with the metadata MINE.
"""

import numpy as np
import pytest

from blobsql.library.identity import Kind, OnDisk, Stored, decide
from blobsql.library.inputs import Content, Item
from blobsql.store.image_reads import ImageRow
from blobsql.store.sources import SourceRow

MINE, OTHER = '{"public": true}', '{"owner": "bob"}'
MONDAY, FRIDAY = '{"taken": "2020-01-06T10:00:00"}', '{"taken": "2020-01-10T10:00:00"}'
THEN, LATER = 100, 200  # modification times


class Regions:
    digest = b"regions"


REGIONS = Item("", 0, None, 0, regions=Regions()).regions_hash


def image(number, picture, **columns):
    return ImageRow(number, picture.encode(), 1, picture.strip("*").encode(), 4, 3, **columns)


def source(number, key, meta="{}"):
    path = key if key.startswith("/") else None
    return SourceRow(number, number, "c", key, path, 0, path and THEN, None, None, meta, "{}")


def hashed(key, picture, modified=LATER, **fields):
    """Return an input that has only been hashed."""
    path = key if key.startswith("/") else None
    item = Item(key, 0, None, 1, path, path and modified, **fields)
    return item, Content(1, picture.encode(), item.regions_hash)


def described(key, picture, taken="{}", carried=0, description="blobs", **fields):
    item, content = hashed(key, picture, **fields)
    pixels = picture.strip("*").encode()
    return item, content._replace(
        regions=content.regions or carried,
        thumbnail=pixels,
        checksum=pixels,
        width=4,
        height=3,
        meta=taken,
        description=description,
    )


def decoded(key, picture, **fields):
    return described(key, picture, description=None, **fields)


A = image(1, "A", path="/a", meta=MINE)
DRAWN = A._replace(regions=REGIONS)
B = image(2, "B", path="/b")
EXPORT = image(2, "A+", path="/b")
EARLIER = image(2, "A+", retired=True, former=1, modified=50)
AT_A, AT_B = source(1, "/a"), source(2, "/b")
DELETED, UNPLUGGED = {"/a": OnDisk.DELETED}, {"/a": OnDisk.FOLDER_GONE}


def case(name, inputs, expected, images=(A,), sources=(AT_A,), **stored):
    return pytest.param(inputs, images, sources, stored, expected, id=name)


# fmt: off
CASES = [
    case("touched", [hashed("/a", "A")], ["SAME 1"]),
    case("rated", [decoded("/a", "A*")], ["SAME 1"]),
    case("rated, and not yet decoded", [hashed("/a", "A*")], ["NEEDS_WORKER"]),
    case("date corrected", [decoded("/a", "A*", taken=FRIDAY)], ["SAME 1"],
         [A._replace(file_meta=MONDAY)]),
    case("no regions given", [hashed("/a", "A")], ["SAME 1"], [DRAWN]),
    case("other regions", [described("/a", "A", regions=Regions())], ["SAME 1 redraw"]),
    case("other regions, not described", [hashed("/a", "A", regions=Regions())], ["NEEDS_WORKER"]),
    case("other metadata for a shared image", [hashed("/a", "A", meta=OTHER)], ["SAME 1 split"],
         [A._replace(shared=True)]),

    case("moved", [hashed("/z", "A", THEN)], ["MOVED 1"], on_disk=DELETED),
    case("moved with its folder", [hashed("/z", "A", THEN)], ["MOVED 1"], on_disk=UNPLUGGED),
    case("moved without its time", [hashed("/z", "A")], ["MOVED 1"], on_disk=DELETED),
    case("moved and rated", [described("/z", "A*")], ["MOVED 1"], on_disk=DELETED),
    case("moved and copied", [hashed("/y", "A"), hashed("/z", "A", THEN)], ["COPIED 1", "MOVED 1"],
         on_disk=DELETED),
    case("swapped", [hashed("/a", "B", THEN), hashed("/b", "A", THEN)], ["MOVED 2", "MOVED 1"],
         [A, B], [AT_A, AT_B]),
    case("moved, and its name reused", [described("/a", "A+"), hashed("/z", "A", THEN)],
         ["NEW -1", "MOVED 1"]),
    case("export renamed over it", [hashed("/a", "A+", THEN)], ["MOVED 2 inherits"],
         [A, EXPORT], [AT_A, AT_B], on_disk={"/b": OnDisk.DELETED}),
    case("another photo renamed over it", [hashed("/a", "B", THEN)], ["MOVED 2"],
         [A, B], [AT_A, AT_B], on_disk={"/b": OnDisk.DELETED}),
    case("moved under a policy", [hashed("/z", "A", THEN)], ["MOVED 1"],
         on_disk=DELETED, per_image_policy=True),
    case("no time, under a policy", [described("/z", "A")], ["NEW -1"],
         on_disk=DELETED, per_image_policy=True),

    case("copied", [hashed("/z", "A")], ["COPIED 1"]),
    case("copied with its time", [hashed("/z", "A", THEN)], ["COPIED 1"]),
    case("copy of an annotated file", [hashed("/z", "A")], ["COPIED 1"],
         [DRAWN], [source(1, "/a", MINE)]),
    case("copy of an absent disk", [hashed("/z", "A")], ["COPIED 1"], [DRAWN], on_disk=UNPLUGGED),
    case("rated copy", [described("/backup/a", "A*")], ["COPIED 1"]),
    case("same thumbnail, another name", [described("/z", "A*")], ["NEW -1"]),
    case("copy with other metadata", [described("/z", "A", meta=OTHER)], ["NEW -1"]),
    case("copy with other regions", [described("/z", "A", regions=Regions())], ["NEW -1"]),
    case("key with the same metadata", [hashed("k", "A", meta=MINE)], ["COPIED 1"]),
    case("key without that metadata", [described("k", "A")], ["NEW -1"]),
    case("copy under a policy", [described("/z", "A")], ["NEW -1"], per_image_policy=True),
    case("two new copies", [described("/y", "C"), described("/z", "C")], ["NEW -1", "COPIED -1"]),

    case("edit undone", [hashed("/a", "A+")], ["RESTORED 2 inherits"], [A, EARLIER]),
    case("replacement undone", [hashed("/a", "B")], ["RESTORED 2"],
         [A, B._replace(retired=True, former=1)]),
    case("a retired file turns up", [hashed("/z", "A+", 50)], ["RESTORED 2"], [A, EARLIER]),
    case("another's retired picture", [described("/z", "A+")], ["NEW -1"], [A, EARLIER]),

    case("edited", [described("/a", "A+")], ["EDITED -1 inherits"]),
    case("edited, with regions", [described("/a", "A+", carried=REGIONS, previous=DRAWN)],
         ["EDITED -1 inherits"], [DRAWN]),
    case("regions drawn during the edit", [described("/a", "A+", previous=A)], ["NEEDS_WORKER"],
         [DRAWN]),
    case("unrelated", [described("/a", "B")], ["NEW -1"]),
    case("similar, but taken later", [described("/a", "A+", taken=FRIDAY)], ["NEW -1"],
         [A._replace(file_meta=MONDAY)]),
    case("a key's other photo", [described("k", "B")], ["EDITED -1 inherits"],
         sources=[source(1, "k")]),
    case("removed while it was decoded", [decoded("/a", "A*")], ["NEEDS_WORKER"], [], []),
]
# fmt: on


@pytest.mark.parametrize(("inputs", "images", "sources", "stored", "expected"), CASES)
def test_decisions(inputs, images, sources, stored, expected):
    batch, images = {x[0].key: x for x in inputs}, {x.id: x for x in images}

    def align(old, new):
        thumbnail = images[new].checksum if isinstance(new, int) else new
        return np.eye(3) if images[old].checksum[0] == thumbnail[0] else None

    keyed = {x.key: x for x in sources if x.key in batch}
    files = [x for x in sources if x.is_file]
    decisions = decide(batch, Stored(keyed, files, images, **stored), align)

    def written(decision):
        if decision.kind is Kind.NEEDS_WORKER:
            return decision.kind.name
        flags = [name for name in ("inherits", "redraw", "split") if getattr(decision, name)]
        return " ".join([decision.kind.name, str(decision.image_id), *flags])

    assert [written(decisions[key]) for key in batch] == expected
