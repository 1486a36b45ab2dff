-- When any SQL changes a column that the index holds, a trigger lists the image in `pending`.
-- Searches read pending images from their rows instead of from a pack, so answers stay right.
-- Citus fires these triggers on the workers, for each shard's own table. Those for TRUNCATE are the
-- exception: they fire on the coordinator.

COMMENT ON TABLE blobsql.pending IS 'Internal: new and changed images that are not yet packed';

CREATE OR REPLACE FUNCTION blobsql.index_later() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    -- Citus names a shard's table after the distributed one and the shard's id: blob_102008.
    changed_table text := split_part(TG_TABLE_NAME, '_', 1);
    changed_shard bigint := nullif(split_part(TG_TABLE_NAME, '_', 2), '');
    ids bigint[];
BEGIN
    IF TG_OP = 'TRUNCATE' AND changed_shard IS NOT NULL THEN
        RETURN NULL;  -- a shard gets this trigger when it is moved, but the coordinator's does the work
    ELSIF TG_OP = 'TRUNCATE' THEN
        DELETE FROM blobsql.pack;
        DELETE FROM blobsql.pending;
        INSERT INTO blobsql.pending (image_id, shard, collection)
        SELECT id, shard, collection FROM blobsql.image;
        RETURN NULL;
    ELSIF TG_LEVEL = 'STATEMENT' AND changed_table = 'image' THEN
        ids := ARRAY(SELECT id FROM changed);  -- a pack may still hold an earlier image of that id
    ELSIF TG_LEVEL = 'STATEMENT' THEN
        ids := ARRAY(SELECT DISTINCT image_id FROM changed);
    ELSIF changed_table <> 'image' THEN
        ids := ARRAY[OLD.image_id, NEW.image_id];
    ELSIF NEW.collection = OLD.collection THEN
        ids := ARRAY[NEW.id];
    ELSE
        RAISE feature_not_supported USING
            MESSAGE = format('image i%s can''t move to another collection', OLD.id),
            DETAIL = 'Its blobs are those of its collection''s recipe.',
            HINT = 'Ingest it there, and remove it here.';
    END IF;

    IF changed_shard IS NULL THEN
        INSERT INTO blobsql.pending (image_id, shard, collection)
        SELECT id, shard, collection FROM blobsql.image WHERE id = ANY(ids);
    ELSIF cardinality(ids) > 0 THEN
        PERFORM blobsql.mark_pending_in_shard(changed_shard, ids);
    END IF;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.index_later IS 'Internal: list changed images in blobsql.pending';
-- Otherwise any role could make it a trigger on a table of its own.
REVOKE EXECUTE ON FUNCTION blobsql.index_later FROM PUBLIC;

DO $$
DECLARE
    name text;
    event text;
    -- A pack holds many images, so only a role that may read all of its collection may read it.
    unrestricted text := '(SELECT has_table_privilege(''blobsql.image''::regclass, ''SELECT'') '
        'AND NOT blobsql.user_policies_apply())';
    collection_visible text := 'collection <> ALL((SELECT blobsql.limited_collections())::text[])';
    pack_visible text := '(SELECT blobsql.limited_collections() = ''{}'') '
        'OR EXISTS (SELECT FROM blobsql.pack WHERE id = pack_id)';
BEGIN
    FOR name, event IN VALUES
        ('image', 'id, width, height, collection'),
        ('scene', 'image_id, {image_columns}'),
        ('blob', 'image_id, {blob_columns}')
    LOOP
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER index_update AFTER UPDATE OF %s ON blobsql.%I '
            'FOR EACH ROW EXECUTE FUNCTION blobsql.index_later()', event, name
        );
        FOREACH event IN ARRAY ARRAY['insert', 'delete', 'truncate'] LOOP
            EXIT WHEN name = 'image' AND event = 'delete';  -- searches skip deleted images
            EXECUTE format(
                'CREATE OR REPLACE TRIGGER index_%1$s AFTER %1$s ON blobsql.%2$I %3$s '
                'EXECUTE FUNCTION blobsql.index_later()', event, name,
                CASE event
                    WHEN 'insert' THEN 'REFERENCING NEW TABLE changed'
                    WHEN 'delete' THEN 'REFERENCING OLD TABLE changed'
                END
            );
        END LOOP;
    END LOOP;

    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- a Citus cluster has no row-level security
    END IF;
    FOREACH name IN ARRAY ARRAY['pack', 'pack_part', 'pending'] LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_policies
            WHERE (schemaname, tablename, policyname) = ('blobsql', name, 'follow_all')
        );
        EXECUTE format('ALTER TABLE blobsql.%I ENABLE ROW LEVEL SECURITY', name);
        EXECUTE format(
            CASE name WHEN 'pack_part'  -- whose rows are written before their pack's
                THEN 'CREATE POLICY follow_all ON blobsql.%1$I USING (%2$s AND (%4$s)) WITH CHECK (%2$s)'
                ELSE 'CREATE POLICY follow_all ON blobsql.%1$I USING (%2$s AND %3$s)'
            END, name, unrestricted, collection_visible, pack_visible
        );
    END LOOP;
END
$$;
