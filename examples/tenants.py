"""An application in which each tenant uploads photos, and searches them in words.

    python examples/tenants.py QUERY PHOTO...

Each function stands for one request. `tenant` comes from the application's own login, and
everything after it from the user. A collection's handle reaches nothing outside it, so no id or
text that a user sends can name another tenant's photo.
"""

import sys
from pathlib import Path

import blobsql

RECIPE = {"recipe": "objects"}
PAGE = 3


def sign_up(db, tenant):
    db.create_collection(f"tenant-{tenant}", **RECIPE)


def shelf(db, tenant):
    return db.collection(f"tenant-{tenant}")


def upload(db, tenant, name, data):
    """Store a photo. Another upload under the same name replaces it."""
    report = shelf(db, tenant).ingest(blobsql.Source(data, key=name))
    return {"error": report.failed[0].reason} if report.failed else {"id": report.ids[0]}


def search(db, tenant, text, after=None, bindings=None):
    """Return a page of photos, each with the blob that matched, and the cursor of the next page."""
    try:
        rows = shelf(db, tenant).query(text, PAGE, after=after, bindings=bindings)
    except blobsql.UsageError as error:
        return {"error": error.message}
    photos = [{"name": row.key, "blob": row.matches[0]["blob_id"]} for row in rows]
    return {"photos": photos, "next": rows[-1].cursor if len(rows) == PAGE else None}


def refine(db, tenant, words, good, bad, after=None):
    """Search for more like the `good` blobs, and less like the `bad`. Nothing is stored."""
    return search(
        db, tenant, ":liked", after, {"liked": {"words": words, "good": good, "bad": bad}}
    )


def main(text, *files):
    with blobsql.connect() as db:
        for tenant in ("north", "south"):
            sign_up(db, tenant)
        for file in map(Path, files):
            print("north uploads", file.name, upload(db, "north", file.name, file.read_bytes()))

        page = search(db, "north", text)
        found = page["photos"]
        while page["next"]:
            page = search(db, "north", text, after=page["next"])
            found += page["photos"]
        print("north finds", *(photo["name"] for photo in found))

        marks = {"good": [found[-1]["blob"]], "bad": [found[0]["blob"]]}
        refined = refine(db, "north", text, **marks)["photos"]
        print("with marks, north finds", *(photo["name"] for photo in refined))
        print("south finds", search(db, "south", text))
        print("south tries north's blobs:", refine(db, "south", text, **marks))


if __name__ == "__main__":
    main(*sys.argv[1:])
