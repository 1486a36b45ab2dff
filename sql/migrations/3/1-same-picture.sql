-- A file whose bytes change while its picture does not, as when it is given a rating, keeps its image.

-- The hash and size of a source's content, where they are not those of its image. Otherwise NULL.
ALTER TABLE blobsql.source ADD hash bytea, ADD size bigint;
CREATE INDEX source_by_hash ON blobsql.source (hash) WHERE hash IS NOT NULL;
CREATE INDEX source_by_size ON blobsql.source (size) WHERE size IS NOT NULL;

-- The date, camera and place that the file last gave. Where `meta` differs, a user has corrected it.
-- NULL for an image of an earlier format, until its file is decoded again.
ALTER TABLE blobsql.image ADD file_meta jsonb;

-- Two files with the same thumbnail, width and height have the same picture.
ALTER TABLE blobsql.picture ADD checksum bytea GENERATED ALWAYS AS (sha256(thumbnail)) STORED;
CREATE INDEX picture_by_checksum ON blobsql.picture (checksum);
