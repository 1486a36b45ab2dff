-- Learned descriptors as vectors. `init` fills in the columns that hold them.

CREATE OR REPLACE FUNCTION blobsql.unit_vector(descriptor bytea) RETURNS real[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN ARRAY(
    SELECT (code / nullif(sqrt(sum(code * code) OVER ()), 0))::real
    FROM generate_series(0, length(descriptor) - 1) place,
        LATERAL (SELECT (get_byte(descriptor, place) + 128) % 256 - 128) AS signed (code)
    ORDER BY place
);
COMMENT ON FUNCTION blobsql.unit_vector IS 'Internal: signed bytes as a vector of unit length';

CREATE OR REPLACE FUNCTION blobsql.embedding(blob bigint) RETURNS real[]
LANGUAGE sql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ SELECT blobsql.unit_vector((
    SELECT coalesce({learned})
    FROM blobsql.blob JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard)
    WHERE blob.id = $1
)) $$;
COMMENT ON FUNCTION blobsql.embedding IS
    'A blob''s learned descriptor at unit length, or NULL if its recipe has none';
