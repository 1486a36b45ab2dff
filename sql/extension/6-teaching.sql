-- The functions that save an example under a name, or learn a name from marked blobs.

CREATE OR REPLACE FUNCTION blobsql.save_example(name text, blob bigint) RETURNS text
LANGUAGE sql VOLATILE PARALLEL UNSAFE
RETURN (SELECT line::jsonb ->> 0 FROM blobsql.change('save_example', json_build_object(
    'name', name, 'blob', blob
)::text) line WHERE blobsql.is_rows(line));
COMMENT ON FUNCTION blobsql.save_example IS
    'Keep a copy of a blob''s descriptors as :name in its collection, replacing any of that name';

CREATE OR REPLACE FUNCTION blobsql.teach(
    name text,
    good bigint[] DEFAULT NULL,
    bad bigint[] DEFAULT NULL,
    words text DEFAULT NULL,
    collection text DEFAULT NULL
)
RETURNS text
LANGUAGE sql VOLATILE PARALLEL UNSAFE
RETURN (SELECT line::jsonb ->> 0 FROM blobsql.change('teach', json_build_object(
    'name', name, 'good', array_remove(good, NULL), 'bad', array_remove(bad, NULL), 'words', words,
    'collection', collection
)::text) line WHERE blobsql.is_rows(line));
COMMENT ON FUNCTION blobsql.teach IS
    'Learn :name from blobs that are it, blobs that are not, and words. Another call adds marks';
