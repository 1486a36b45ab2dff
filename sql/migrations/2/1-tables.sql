-- Format version 2: the tables that an ingest writes.

-- A table without a replica identity can't be updated in a database that publishes all its tables.
ALTER TABLE blobsql.format REPLICA IDENTITY FULL;

ALTER TABLE blobsql.blob
    ADD label text,
    ADD key text,
    ADD meta jsonb,
    ADD supplied boolean NOT NULL DEFAULT false,
    ADD mask bytea;
CREATE INDEX blob_label_idx ON blobsql.blob (blobsql.fold(label)) WHERE label IS NOT NULL;

ALTER TABLE blobsql.image ADD key text;
UPDATE blobsql.image SET key = shown.key
FROM (
    SELECT DISTINCT ON (image_id, source.shard) image_id, source.shard, source.key
    FROM blobsql.source JOIN blobsql.image ON (id, image.shard) = (image_id, source.shard)
    ORDER BY image_id, source.shard, source.path = image.path DESC NULLS LAST, source.key
) shown
WHERE (id, image.shard) = (shown.image_id, shown.shard);
