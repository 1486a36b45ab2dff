-- A saved or taught name gets an owner that outlasts its images. See sql/objects/7-examples.sql.

ALTER TABLE blobsql.example
    ADD owner text,  -- the blobsql.tenant() that last wrote it under a policy
    ADD removed_images jsonb NOT NULL DEFAULT '{}';  -- their last rows, by id

-- Of an image that is already gone, only the collection is known. Recording that also keeps a later
-- image with the same id from being taken for it.
DO $$
BEGIN
    IF row_security_active('blobsql.image'::regclass) THEN  -- hidden images would count as gone
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'row-level security hides images from this upgrade',
            HINT = 'Run ALTER TABLE blobsql.image NO FORCE ROW LEVEL SECURITY first.';
    END IF;
    IF to_regclass('blobsql.shard') IS NULL THEN  -- a Citus cluster has no row-level security
        UPDATE blobsql.example SET removed_images = (
            SELECT coalesce(
                jsonb_object_agg(marked.id, jsonb_build_object('collection', example.collection)), '{}'
            )
            FROM unnest(marked_images || image_id) marked (id)
            WHERE marked.id IS NOT NULL AND NOT EXISTS (SELECT FROM blobsql.image WHERE id = marked.id)
        );
    END IF;
END
$$;

-- policies_allow() replaces this function. The two policies that call it are created again.
DROP POLICY IF EXISTS follow_insert ON blobsql.collection;
DROP POLICY IF EXISTS follow_delete ON blobsql.collection;
DROP FUNCTION IF EXISTS blobsql.admits;
