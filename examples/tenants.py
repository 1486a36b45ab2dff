"""An application that passes on its users' queries, for many tenants.

    python examples/tenants.py PHOTO...

Each function stands for one request. `tenant` comes from the application's own login, and
everything after it from the user.
"""

import sys
from pathlib import Path

import blobsql


def shelf(db, tenant):
    return db.collection(f"tenant-{tenant}")


def upload(db, tenant, name, data):
    report = shelf(db, tenant).ingest(blobsql.Source(data, key=name))
    return {"error": report.failed[0].reason} if report.failed else {"id": report.ids[0]}


def inspect(db, tenant, data):
    """Segment a photo without storing it. The browser keeps the blobs, and sends one back."""
    try:
        return {"blobs": [blob.to_dict() for blob in shelf(db, tenant).segment(data).blobs]}
    except blobsql.PictureError as error:
        return {"error": error.message}


def search(db, tenant, text, bindings=None):
    try:
        return {"results": shelf(db, tenant).query(text, 10, bindings=bindings).to_dicts()}
    except blobsql.UsageError as error:
        return {"error": error.message}


def main(photos):
    with blobsql.connect() as db:
        for tenant in ("north", "south"):
            for photo in photos:
                print(
                    tenant,
                    "uploads",
                    photo.name,
                    upload(db, tenant, photo.name, photo.read_bytes()),
                )

        clicked = inspect(db, "north", photos[0].read_bytes())["blobs"][0]
        (best, *_) = search(db, "north", "like(:clicked)", {"clicked": clicked})["results"]
        print("north finds image", best["image_id"], "with score", best["score"])

        theirs = best["matches"][0]["blob_id"]
        print("south tries north's blob:", search(db, "south", f"like(b{theirs})"))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
