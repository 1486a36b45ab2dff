-- The row locks that writers take. blobsql/store/locks.py gives the order in which they are taken.

COMMENT ON TABLE blobsql.lock_slot IS 'Internal: the rows that lock_slots() locks';

-- A slot is the hash of a key or of a picture, which may have no row of its own to lock yet.
CREATE OR REPLACE FUNCTION blobsql.lock_slots(slots integer[]) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    -- Sorted, so that two batches can't deadlock. The mask limits the table to 2^24 rows.
    INSERT INTO blobsql.lock_slot
    SELECT DISTINCT slot & 16777215 FROM unnest(slots) slot ORDER BY 1
    ON CONFLICT (slot) DO UPDATE SET slot = excluded.slot
$$;
COMMENT ON FUNCTION blobsql.lock_slots IS 'Internal: lock some hashes until the transaction ends';
REVOKE EXECUTE ON FUNCTION blobsql.lock_slots FROM PUBLIC;

CREATE OR REPLACE FUNCTION blobsql.lock_images(ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    locked bigint[];
BEGIN
    -- An UPDATE locks rows in whatever order its plan finds them, so they are locked by id first.
    -- Citus can't do that across shards, and needn't: it locks the shards themselves, in order.
    IF to_regclass('blobsql.shard') IS NULL THEN
        PERFORM FROM blobsql.image WHERE id = ANY(ids) ORDER BY id FOR NO KEY UPDATE;
    END IF;
    -- The new row versions make a writer with an older snapshot fail, rather than miss what this
    -- one does to the images' sources and blobs.
    WITH updated AS (UPDATE blobsql.image SET retired = retired WHERE id = ANY(ids) RETURNING id)
    SELECT coalesce(array_agg(id), '{}') INTO locked FROM updated;
    RETURN locked;
END
$$;
COMMENT ON FUNCTION blobsql.lock_images IS
    'Internal: lock images in order of id, and return those that the policies let you update';
