-- A file's header is visible to whoever sees one of its images, and is deleted after the last.

COMMENT ON TABLE blobsql.annotation_file IS 'Internal: the headers of ingested COCO and YOLO files';

-- It runs as the owner, since the images that still use a header may be hidden from the caller.
CREATE OR REPLACE FUNCTION blobsql.delete_unused_annotation_files() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    file uuid;
BEGIN
    -- One at a time, since Citus can't join a local table to a distributed one in a DELETE.
    FOREACH file IN ARRAY ARRAY(SELECT id FROM blobsql.annotation_file) LOOP
        PERFORM true FROM blobsql.picture WHERE annotation_file = file LIMIT 1;
        IF NOT FOUND THEN
            DELETE FROM blobsql.annotation_file WHERE id IN (
                SELECT id FROM blobsql.annotation_file WHERE id = file FOR UPDATE SKIP LOCKED
            );
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION blobsql.delete_unused_annotation_files IS
    'Internal: delete the headers that no image uses';
REVOKE EXECUTE ON FUNCTION blobsql.delete_unused_annotation_files FROM PUBLIC;

DO $$
BEGIN
    IF to_regclass('blobsql.shard') IS NULL  -- a Citus cluster has no row-level security
        AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = 'blobsql.annotation_file'::regclass)
    THEN
        ALTER TABLE blobsql.annotation_file ENABLE ROW LEVEL SECURITY;
        CREATE POLICY follow_select ON blobsql.annotation_file FOR SELECT
        USING (EXISTS (SELECT FROM blobsql.picture WHERE picture.annotation_file = id));
        CREATE POLICY follow_insert ON blobsql.annotation_file FOR INSERT WITH CHECK (true);
    END IF;
END
$$;
