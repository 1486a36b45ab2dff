"""pgvector and FAISS, holding the same descriptors as a collection.

Each gets a blob as one vector, with the query's weights built in, so that one operator gives the
distance. pgvector's table stores vectors inline, as its README advises for parallel scans.
"""

from collections.abc import Mapping

import numpy as np

from blobsql.engine.search import Selection
from blobsql.store import blobs, catalog, index
from blobsql.vision import features

CHUNK = 20_000
SESSIONS = {
    "serial": "SET max_parallel_workers_per_gather = 0",
    "parallel": "SET max_parallel_workers_per_gather = 4",
}


def use_pgvector(connection, prefix):
    """Load pgvector from a conda prefix that holds its build for PostgreSQL 18."""
    # For the whole server, since a parallel worker loads libraries before its leader's settings.
    connection.execute(f"ALTER SYSTEM SET dynamic_library_path = '$libdir:{prefix}/lib'")
    connection.execute("SELECT pg_reload_conf(), pg_sleep(0.5)")
    connection.execute(f"SET extension_control_path = '{prefix}/share:$system'")
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector")


def packs_of(db, collection):
    return index.of(db.session, collection).visible_packs(Selection())[0]


class Vectors:
    """A collection's blobs as vectors, for some feature weights."""

    def __init__(self, db, collection, weights):
        self.db, self.collection = db, catalog.find(db.session, collection)
        self.spaces = {name: features.find(name).space for name in weights}
        (self.power,) = {space.power for space in self.spaces.values()}
        self.scales = {name: weight ** (1 / self.power) for name, weight in weights.items()}

    def of(self, blob):
        """Return the vector of a blob, given by its id, or of some descriptors."""
        row = blob if isinstance(blob, Mapping) else blobs.require(self.db.session, int(blob), None)
        return self._joined(lambda name, space: space.point(row[name]))

    def chunks(self):
        """Yield image ids, centroids in pixels, centre flags and vectors."""
        for pack in packs_of(self.db, self.collection):
            table = pack.tables["blob"]
            for rows in np.array_split(np.arange(table.size), table.size // CHUNK + 1):
                images, facts = table.owners(rows), pack.blobs
                x, y = (
                    facts.x[rows] * pack.widths[images],
                    facts.y[rows] * pack.heights[images],
                )
                points = self._joined(lambda name, space: space.points(table.columns[name], rows))  # noqa: B023
                yield pack.ids[images], x, y, facts.center[rows], points

    def _joined(self, points):
        scaled = [points(name, space) * self.scales[name] for name, space in self.spaces.items()]
        return np.concatenate(scaled, axis=-1).astype(np.float32)


class Table:
    """A pgvector table, which is filled only if it is not there yet."""

    def __init__(self, connection, name, vectors, centers_only=False, kind="vector"):
        self.connection, self.name, self.vectors = connection, name, vectors
        self.kind = kind
        self.operator = "<->" if vectors.power == 2 else "<+>"
        if not connection.execute("SELECT to_regclass(%s)", (name,)).fetchone()[0]:
            self._fill(centers_only)
        connection.execute(f"VACUUM ANALYZE {name}")

    def _fill(self, centers_only):
        dimensions = next(self.vectors.chunks())[-1].shape[1]
        number = np.dtype(">f2" if self.kind == "halfvec" else ">f4")
        # A row of COPY's binary format: a count of fields, and each field after its length.
        row = np.dtype(
            [
                *[("fields", ">i2"), ("a", ">i4"), ("image", ">i8")],
                *[("b", ">i4"), ("x", ">f4"), ("c", ">i4"), ("y", ">f4"), ("d", ">i4")],
                *[("dimensions", ">i2"), ("unused", ">i2"), ("v", number, dimensions)],
            ]
        )
        with self.connection.transaction():
            self.connection.execute(
                f"""CREATE UNLOGGED TABLE {self.name} (
                    id bigserial, image_id bigint, x real, y real,
                    v {self.kind}({dimensions}) STORAGE PLAIN
                )"""
            )
            statement = f"COPY {self.name} (image_id, x, y, v) FROM STDIN (FORMAT binary, FREEZE)"
            with self.connection.cursor().copy(statement) as copy:
                copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
                for images, x, y, center, points in self.vectors.chunks():
                    rows = np.zeros(len(images), row)
                    rows[["fields", "a", "b", "c", "d"]] = (
                        4,
                        8,
                        4,
                        4,
                        4 + number.itemsize * dimensions,
                    )
                    rows["image"], rows["x"], rows["y"] = images, x, y
                    rows["dimensions"], rows["v"] = dimensions, points
                    copy.write((rows[center] if centers_only else rows).tobytes())
                copy.write(b"\xff\xff")

    def size(self):
        return self.connection.execute("SELECT pg_table_size(%s)", (self.name,)).fetchone()[0]

    def sql(self, template, examples, **values):
        """Fill in SQL in which {a}, {b}, {c} are distances, and {A}, {B}, {C} the best scores."""
        cutoff = self.vectors.collection.recipe.cutoff
        values |= {"d": (1 - cutoff) ** 2, "e": cutoff**2, "power": self.vectors.power}
        for letter, blob in zip("abc", examples, strict=False):
            vector = ",".join(map("{:.8g}".format, self.vectors.of(blob).tolist()))
            values[letter] = f"(v {self.operator} '[{vector}]')"
            values[letter.upper()] = f"exp(-(min{values[letter]} ^ {self.vectors.power}) / 2)"
        return template.format(table=self.name, **values)

    def run(self, template, examples, **values):
        sql = self.sql(template, examples, **values)
        return lambda: self.connection.execute(sql, prepare=False).fetchall()

    def add_hnsw(self):
        self.connection.execute("SET maintenance_work_mem = '4GB'")
        self.connection.execute(
            f"CREATE INDEX IF NOT EXISTS {self.name}_hnsw ON {self.name} "
            f"USING hnsw (v {self.kind}_l2_ops)"
        )
        self.connection.execute(
            f"CREATE INDEX IF NOT EXISTS {self.name}_image ON {self.name} (image_id)"
        )


def faiss_flat(vectors, k):
    """Return a function from a vector to its top k image ids, by a flat index in this process."""
    import faiss

    flat, owners = None, []
    for images, *_, points in vectors.chunks():
        flat = flat or faiss.IndexFlatL2(points.shape[1])
        flat.add(points)
        owners.append(images)
    owners = np.concatenate(owners)
    return lambda vector: list(dict.fromkeys(owners[flat.search(vector[None], 5 * k)[1][0]]))[:k]


def faiss_bytes(columns):
    """Return FAISS's flat index of signed bytes, on one thread, holding some arrays of such."""
    import faiss

    faiss.omp_set_num_threads(1)
    kind, length = faiss.ScalarQuantizer.QT_8bit_direct_signed, columns[0].shape[1]
    flat = faiss.IndexScalarQuantizer(length, kind, faiss.METRIC_INNER_PRODUCT)
    for codes in columns:
        flat.add_sa_codes(codes.view(np.uint8) ^ 128)
    return flat
