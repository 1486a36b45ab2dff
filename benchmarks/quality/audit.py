"""Change 3% of the labels of MSRC's true regions at random, and see how many the audit puts first.

    python -m benchmarks.quality.audit DATA/msrc [--draws 30] [--photos N]

A region is an instance mask, of any size, with the class of most of its pixels. The peer is the
usual audit: the share of the 10 nearest regions that have another label. The audit was designed on
the photos whose second number is a multiple of 4, so the other photos are also audited alone.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import scratch
from blobsql import Region, Source

CHANGED = 0.03
VOTERS = 10


def sources(folder, paths):
    names = (folder / "classes.txt").read_text().split()
    for path in paths:
        classes, instances = (
            np.asarray(Image.open(folder / kind / f"{path.stem}.png"))
            for kind in ("labels", "instances")
        )
        masks = {int(n): instances == n for n in np.unique(instances) if n}
        kinds = {n: np.bincount(classes[mask]).argmax() for n, mask in masks.items()}
        regions = [Region(mask=masks[n], label=names[x], key=n) for n, x in kinds.items() if x]
        yield Source(path, regions=regions)


def found_by_vote(vectors, labels, changed):
    likeness = vectors @ vectors.T - 2 * np.eye(len(vectors))
    voters = np.argsort(-likeness, axis=1)[:, :VOTERS]
    dissent = (labels[voters] != labels[:, None]).mean(axis=1)
    return np.isin(np.argsort(-dissent, kind="stable")[: len(changed)], changed).mean()


def measure(photos, truth, draws):
    """Print the share of the changed labels that are in as many top rows."""
    ids, vectors = photos.embeddings(truth)
    true, random, shares = np.array(list(truth.values())), np.random.default_rng(0), []
    for _ in range(draws):
        labels = true.copy()
        changed = random.choice(len(ids), max(round(CHANGED * len(ids)), 1), replace=False)
        for place in changed:
            labels[place] = random.choice([x for x in np.unique(true) if x != true[place]])
        photos.set_labels(dict(zip(ids.tolist(), labels.tolist(), strict=True)))
        top = [row for row in photos.audit(len(changed)) if row["blob_id"] in ids[changed]]
        mended = sum(row["suggested"] == truth[row["blob_id"]] for row in top)
        voted = found_by_vote(vectors, labels, changed)
        shares.append((len(top) / len(changed), mended / len(changed), voted))
    ours, mended, peer = np.mean(shares, axis=0)
    print(
        f"{len(ids)} regions, {len(changed)} changed: {ours:.1%} in the top rows (least "
        f"{min(shares)[0]:.0%}), {mended:.1%} there with the true label suggested; "
        f"a vote finds {peer:.1%}"
    )


def main(folder, draws, photos):
    paths = sorted((folder / "images").glob("*.jpg"))[:photos]
    with scratch.collection() as msrc:
        report = msrc.ingest(sources(folder, paths), recipe="semantic", jobs=1)
        assert not report.failed
        images = [msrc.image(image) for image in report.ids]
        everything = {blob.id: blob.label for image in images for blob in image.blobs}
        unseen = {
            blob.id: blob.label
            for path, image in zip(paths, images, strict=True)
            for blob in image.blobs
            if int(path.stem.split("_")[1]) % 4
        }
        for truth in (everything, unseen):
            msrc.set_labels(dict.fromkeys(everything))
            measure(msrc, truth, draws)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--photos", type=int)
    main(**vars(parser.parse_args()))
