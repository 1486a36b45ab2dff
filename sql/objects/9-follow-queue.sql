-- The queue of a followed table's rows, and what a change of a row does to its image.
--
-- Each row has an image of its own. When the row goes or its picture changes, that image is retired
-- at once, so no search returns it. It keeps its source and its labels until a worker has looked at
-- the row: the worker then removes it, replaces it, or brings it back.
--
-- Whoever changes a row's image first locks its followed_row. So a worker can't store a picture that
-- has been replaced meanwhile, and a writer whose snapshot is too old to see the image fails.

COMMENT ON TABLE blobsql.followed_row IS 'Internal: see the views following and failed_rows';
COMMENT ON TABLE blobsql.followed_batch IS 'Internal: see the view following';

CREATE OR REPLACE FUNCTION blobsql.wake_workers() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- A transaction that has notified can't be prepared. Workers also look once a second.
    IF current_setting('max_prepared_transactions') = '0' THEN
        NOTIFY blobsql;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.wake_workers IS 'Internal: tell workers that rows are waiting';

CREATE OR REPLACE FUNCTION blobsql.check_keys(keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF EXISTS (SELECT FROM (SELECT unnest(keys)) given (key) WHERE octet_length(key) > 2000) THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a key of a followed table can have at most 2000 bytes';
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.check_keys IS 'Internal: refuse a key that is too long for the queue''s index';

CREATE OR REPLACE FUNCTION blobsql.queue_batch(collection text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF cardinality(keys) > 0 THEN
        PERFORM blobsql.check_keys(keys);
        INSERT INTO blobsql.followed_batch (collection, queued_at, bulk, size, keys)
        VALUES (collection, clock_timestamp(), cardinality(keys) > {bulk_rows}, cardinality(keys), keys);
        PERFORM blobsql.wake_workers();
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.queue_batch IS 'Internal: queue new rows, without locking them';

CREATE OR REPLACE FUNCTION blobsql.queue_rows(
    collection text, keys text[], queued_at timestamptz DEFAULT clock_timestamp(), bulk boolean DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM blobsql.check_keys(keys);
    INSERT INTO blobsql.followed_row (collection, key, queued_at, bulk)
    SELECT DISTINCT collection, key COLLATE "C", queued_at, coalesce(bulk, cardinality(keys) > {bulk_rows})
    FROM unnest(keys) key WHERE key IS NOT NULL ORDER BY 2
    ON CONFLICT ON CONSTRAINT followed_row_pkey DO UPDATE
    SET (queued_at, bulk, worker, attempts, error, retry_at)
        = (excluded.queued_at, excluded.bulk, NULL, 0, NULL, NULL);
    IF FOUND THEN
        PERFORM blobsql.wake_workers();
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.queue_rows IS 'Internal: lock and queue rows, and cancel any work on them';

CREATE OR REPLACE FUNCTION blobsql.set_retired(collection text, keys text[], retired boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    changed bigint;
BEGIN
    UPDATE blobsql.image SET retired = set_retired.retired
    WHERE image.retired <> set_retired.retired AND id = ANY(ARRAY(
        SELECT image_id FROM blobsql.source
        WHERE source.key = ANY(keys) AND (source.collection = set_retired.collection) IS TRUE
    ));
    GET DIAGNOSTICS changed = ROW_COUNT;
    -- Under logical replication, the trigger that counts images doesn't fire.
    IF changed > 0 AND current_setting('session_replication_role') = 'replica' THEN
        INSERT INTO blobsql.tally VALUES (collection, CASE WHEN retired THEN -changed ELSE changed END);
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.set_retired IS 'Internal: take rows'' images out of searches, or put them back';

CREATE OR REPLACE FUNCTION blobsql.invalidate_rows(collection text, keys text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    SELECT blobsql.queue_rows(collection, keys);
    SELECT blobsql.set_retired(collection, keys, true);
$$;
COMMENT ON FUNCTION blobsql.invalidate_rows IS 'Internal: queue rows, and retire their images';

-- Only the fields that have changed are written, so a user's correction of another field stays.
CREATE OR REPLACE FUNCTION blobsql.set_row_meta(collection text, key text, meta jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    stored blobsql.source;
BEGIN
    FOR stored IN
        SELECT * FROM blobsql.source
        WHERE source.key = set_row_meta.key AND (source.collection = set_row_meta.collection) IS TRUE
            AND source.meta <> set_row_meta.meta
    LOOP
        UPDATE blobsql.image SET meta = image.meta
            - ARRAY(SELECT name FROM jsonb_object_keys(stored.meta) name WHERE NOT set_row_meta.meta ? name)
            || (
                SELECT coalesce(jsonb_object_agg(name, value), '{}')
                FROM jsonb_each(set_row_meta.meta) field (name, value)
                WHERE value IS DISTINCT FROM stored.meta -> name
            )
        WHERE id = stored.image_id;
        UPDATE blobsql.source SET meta = set_row_meta.meta WHERE (image_id, id) = (stored.image_id, stored.id);
    END LOOP;
END
$$;
COMMENT ON FUNCTION blobsql.set_row_meta IS 'Internal: copy a row''s metadata to its image';

-- A key may have two sources for a while: a deleted row's and a renamed one's, or two that swap
-- keys. The picture's `stamp` tells which is meant, or else the order in which they were renamed.
-- With `moved`, the row has changed partition, and a trigger has already taken it for deleted.
CREATE OR REPLACE FUNCTION blobsql.change_key(
    collection text, old_key text, new_key text, stamp bigint, moved boolean
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    chosen record;
BEGIN
    PERFORM blobsql.queue_rows(collection, ARRAY[old_key, new_key]);
    SELECT source.id, image_id, source.stamp = change_key.stamp AS same_picture, retired INTO chosen
    FROM blobsql.source JOIN blobsql.image ON image.id = image_id
    WHERE source.key = old_key AND (source.collection = change_key.collection) IS TRUE
    ORDER BY same_picture DESC, retired = moved DESC, source.modified NULLS FIRST
    LIMIT 1;
    IF FOUND AND (NOT moved OR chosen.same_picture AND chosen.retired) THEN
        UPDATE blobsql.image SET key = new_key WHERE id = chosen.image_id;
        UPDATE blobsql.source
        SET key = new_key, name = CASE WHEN path IS NULL THEN new_key ELSE name END,
            modified = extract(epoch FROM clock_timestamp()) * 1e9
        WHERE (image_id, id) = (chosen.image_id, chosen.id);
        IF NOT chosen.same_picture THEN
            PERFORM blobsql.set_retired(collection, ARRAY[new_key], true);
        END IF;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.change_key IS 'Internal: move a row''s image to the row''s new key';

-- Move the most urgent batches to followed_row. Return false if there was none.
CREATE OR REPLACE FUNCTION blobsql.unpack_batches(collection text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    most CONSTANT integer := 1000;  -- keys in one call
    batch blobsql.followed_batch;
    part_size integer;
    unpacked integer := 0;
BEGIN
    FOR batch IN
        SELECT * FROM blobsql.followed_batch b WHERE b.collection = unpack_batches.collection
        ORDER BY bulk, queued_at DESC LIMIT 50 FOR UPDATE SKIP LOCKED
    LOOP
        part_size := CASE WHEN batch.size > most THEN most END;
        BEGIN
            IF part_size IS NULL THEN
                PERFORM blobsql.queue_rows(collection, batch.keys, batch.queued_at, batch.bulk);
            END IF;
        EXCEPTION WHEN lock_not_available THEN  -- an open transaction holds a row: let the others by
            part_size := (batch.size + 1) / 2;
        END;
        DELETE FROM blobsql.followed_batch WHERE id = batch.id;
        IF part_size IS NOT NULL THEN
            INSERT INTO blobsql.followed_batch (collection, queued_at, bulk, size, keys)
            SELECT collection, batch.queued_at, batch.bulk OR batch.size = 1, count(*), array_agg(key)
            FROM unnest(batch.keys) WITH ORDINALITY keys (key, place) GROUP BY (place - 1) / part_size;
        END IF;
        unpacked := unpacked + CASE WHEN part_size IS NULL OR batch.size > 1 THEN batch.size ELSE 0 END;
        EXIT WHEN unpacked >= most;
    END LOOP;
    RETURN unpacked > 0;
END
$$;
COMMENT ON FUNCTION blobsql.unpack_batches IS 'Internal: prepare inserted rows to be claimed by a worker';

DO $$
DECLARE
    name text;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- a Citus cluster has no row-level security, and follows no tables
    END IF;
    FOREACH name IN ARRAY ARRAY['followed_row', 'followed_batch'] LOOP
        CONTINUE WHEN EXISTS (SELECT FROM pg_policies WHERE (schemaname, tablename) = ('blobsql', name));
        EXECUTE format('ALTER TABLE blobsql.%I ENABLE ROW LEVEL SECURITY', name);
        EXECUTE format(
            'CREATE POLICY follow_all ON blobsql.%I '
            'USING (collection <> ALL((SELECT blobsql.limited_collections())::text[]))', name
        );
    END LOOP;
END
$$;
