-- The functions that give a name its meaning.

CREATE OR REPLACE FUNCTION blobsql.save_example(name text, blob bigint) RETURNS text
LANGUAGE sql VOLATILE PARALLEL UNSAFE
RETURN (SELECT line::jsonb ->> 0 FROM blobsql.change('save_example', json_build_object(
    'name', name, 'blob', blob
)::text) line WHERE blobsql.is_rows(line));
COMMENT ON FUNCTION blobsql.save_example IS
    'Keep a copy of a blob''s descriptors as :name in its collection, replacing any of that name';
