-- Format version 2: the tables that an ingest writes.

-- A table without a replica identity can't be updated in a database that publishes all its tables.
ALTER TABLE blobsql.format REPLICA IDENTITY FULL;

DROP VIEW IF EXISTS blobsql.pack_digests;

-- sql/objects/5-policies.sql makes their successors.
DROP POLICY IF EXISTS follow_all ON blobsql.source;
DROP POLICY IF EXISTS follow_all ON blobsql.blob;
DROP POLICY IF EXISTS follow_all ON blobsql.scene;
DROP POLICY IF EXISTS follow_all ON blobsql.picture;
DROP POLICY IF EXISTS follow_all ON blobsql.judgement;
DROP POLICY IF EXISTS follow_select ON blobsql.collection;
DROP POLICY IF EXISTS follow_insert ON blobsql.collection;
DROP POLICY IF EXISTS follow_delete ON blobsql.collection;

ALTER TABLE blobsql.blob
    ADD label text,
    ADD key text,
    ADD meta jsonb,
    ADD supplied boolean NOT NULL DEFAULT false,
    ADD mask bytea,
    -- Checksums of the label and metadata as they were last supplied, which tell a change in the
    -- user's files from an UPDATE.
    ADD label_given integer,
    ADD meta_given integer,
    -- Stored, since under row-level security only a plain column can be found by an index.
    ADD color_name text GENERATED ALWAYS AS ((ARRAY[
        'black', 'grey', 'white', 'pink', 'red', 'orange', 'yellow', 'green', 'blue', 'purple', 'brown'
    ])[position(set_byte('0', 0, greatest(
        get_byte(names, 0), get_byte(names, 1), get_byte(names, 2), get_byte(names, 3),
        get_byte(names, 4), get_byte(names, 5), get_byte(names, 6), get_byte(names, 7),
        get_byte(names, 8), get_byte(names, 9), get_byte(names, 10)
    )) IN names)]) STORED;
CREATE INDEX blob_label_idx ON blobsql.blob (blobsql.fold(label)) WHERE label IS NOT NULL;
CREATE INDEX blob_color_name_idx ON blobsql.blob (color_name);

-- Writers take turns (see `turn`), so neither table needs a unique key that spans tenants.
-- Each `tenancy` is renamed rather than dropped, since a user's view may select it.
ALTER TABLE blobsql.image DROP CONSTRAINT image_collection_size_hash_tenancy_shard_key;
ALTER TABLE blobsql.source DROP CONSTRAINT source_pkey;
DROP INDEX blobsql.source_image_id_idx;

-- A source keeps its id through moves and edits.
ALTER TABLE blobsql.source RENAME tenancy TO id;
CREATE SEQUENCE blobsql.source_id_seq;
ALTER TABLE blobsql.source
    ADD origin text,  -- the folder or SELECT that last gave it
    ADD anchor text,  -- a file's folder, link or mount point that is empty when its disk is away
    ADD attached jsonb NOT NULL DEFAULT '{}';  -- what was attached to the image by this file's name
-- Numbered in the order in which they were stored.
UPDATE blobsql.source SET id = numbered.id
FROM (
    SELECT image_id, shard, key, row_number() OVER (ORDER BY image_id, key) AS id FROM blobsql.source
) numbered
WHERE (source.image_id, source.shard, source.key) = (numbered.image_id, numbered.shard, numbered.key);
DO $$
DECLARE
    last bigint := (SELECT max(id) FROM blobsql.source);
BEGIN
    PERFORM setval('blobsql.source_id_seq', last);
END
$$;
ALTER TABLE blobsql.source ADD PRIMARY KEY (image_id, id, shard);
CREATE INDEX source_key_idx ON blobsql.source (key, collection);
CREATE INDEX source_origin_idx ON blobsql.source (collection, origin);

ALTER TABLE blobsql.image RENAME tenancy TO regions;  -- a hash of the supplied ones, or else 0
ALTER TABLE blobsql.image
    ALTER regions SET DEFAULT 0,
    ADD key text,  -- with `path`, that of one of its sources
    ADD shared boolean NOT NULL DEFAULT false,  -- by several sources
    ADD former bigint,  -- once retired, the source whose earlier version it is,
    ADD modified bigint;  -- and that file's modification time then
UPDATE blobsql.image SET (regions, key, shared) = (0, shown.key, shown.shared)
FROM (
    SELECT DISTINCT ON (source.shard, image_id) image_id, source.shard, source.key,
        count(*) OVER (PARTITION BY source.shard, image_id) > 1 AS shared
    FROM blobsql.source JOIN blobsql.image ON (image.id, image.shard) = (image_id, source.shard)
    ORDER BY source.shard, image_id, source.path = image.path DESC NULLS LAST, source.key
) shown
WHERE (id, image.shard) = (shown.image_id, shown.shard);
UPDATE blobsql.image SET (regions, key) = (0, path) WHERE key IS NULL;
WITH files AS MATERIALIZED (
    SELECT collection, key, min(id) AS id FROM blobsql.source WHERE key = path
    GROUP BY 1, 2 HAVING count(*) = 1
)
UPDATE blobsql.image SET former = files.id
FROM files WHERE retired AND (image.collection, image.key COLLATE "C") = (files.collection, files.key);
CREATE INDEX image_collection_idx ON blobsql.image (collection, id);
CREATE INDEX image_hash_idx ON blobsql.image (hash);
CREATE INDEX image_size_idx ON blobsql.image (size);
CREATE INDEX image_former_idx ON blobsql.image (former) WHERE retired;

-- Row locks on keys and contents that may have no row of their own yet. Unlike advisory locks,
-- a batch can hold thousands, and a snapshot that is too old to see the last holder's work fails.
CREATE UNLOGGED TABLE blobsql.turn (slot integer PRIMARY KEY);

-- A collection's rows here add up to its number of images. Writers add rows, and so never wait.
CREATE TABLE blobsql.tally (collection text NOT NULL, images bigint NOT NULL);
ALTER TABLE blobsql.tally REPLICA IDENTITY FULL;
CREATE INDEX tally_collection_idx ON blobsql.tally (collection);
