"""COCO's masks, made by pycocotools, and files ingested and exported in this process."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pycocotools import mask as tools

import blobsql


def compressed(mask):
    encoded = tools.encode(np.asfortranarray(mask, np.uint8))
    return encoded | {"counts": encoded["counts"].decode()}


def counted(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": mask.shape, "counts": np.diff(edges, prepend=0, append=mask.size).tolist()}


def ingest(target, sources, **options):
    with ThreadPoolExecutor(1) as executor:
        return target.ingest(sources, executor=executor, jobs=1, **options)


def load(target, folder, content, encoding="utf-8", **options):
    """Write `content` as in.json beside a folder of pictures, and ingest it."""
    (file := folder.with_name("in.json")).write_text(
        json.dumps(content, ensure_ascii=False), encoding
    )
    return ingest(target, blobsql.from_coco(folder, file), **options)


def exported(target, folder, *query, **options):
    """Export to out.json beside a folder of pictures, and return its content."""
    target.export(*query, coco=(file := folder.with_name("out.json")), **options)
    return json.loads(file.read_text("ascii"))
