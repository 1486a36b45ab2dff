-- What reads and writes the index with its owner's rights.

CREATE OR REPLACE FUNCTION blobsql.load_pack(digest bytea) RETURNS void
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
plpython.load_pack(digest)
$$;
COMMENT ON FUNCTION blobsql.load_pack IS 'Internal: put a pack in the cache, without showing it';

CREATE OR REPLACE FUNCTION blobsql.index_images(collection text, ids bigint[], settle boolean)
RETURNS void
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
{prelude}
plpython.index_images(collection, ids, settle)
$$;
COMMENT ON FUNCTION blobsql.index_images IS 'Internal: add new images to the index, and merge packs';

-- Everyone may call a new function unless told otherwise. sql/roles.sql grants this to writers.
REVOKE EXECUTE ON FUNCTION blobsql.index_images FROM PUBLIC;
