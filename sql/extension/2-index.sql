-- The functions that read and write the index with its owner's rights.

-- ServerSession.as_owner() checks the caller's rights, stores a Python callback, and then calls one
-- of these two to run it as the owner. Called directly, they find no callback and do nothing.
CREATE OR REPLACE FUNCTION blobsql.read_as_owner() RETURNS void
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
plpython.run_owner_callback()
$$;
COMMENT ON FUNCTION blobsql.read_as_owner IS 'Internal: open packs, without returning them';

CREATE OR REPLACE FUNCTION blobsql.write_as_owner() RETURNS void
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
plpython.run_owner_callback()
$$;
COMMENT ON FUNCTION blobsql.write_as_owner IS 'Internal: write packs';

CREATE OR REPLACE FUNCTION blobsql.index_images(collection text, written bigint, last_batch boolean)
RETURNS void
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY INVOKER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
{prelude}
plpython.index_images(collection, written, last_batch)
$$;
COMMENT ON FUNCTION blobsql.index_images IS 'Internal: pack pending images, and merge packs';

-- sql/roles.sql grants these to writers.
REVOKE EXECUTE ON FUNCTION blobsql.write_as_owner, blobsql.index_images FROM PUBLIC;
