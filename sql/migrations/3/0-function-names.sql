-- Internal functions that have plainer names now. The scripts in sql/objects/ make the new ones.

DROP FUNCTION IF EXISTS blobsql.take_turns;
DROP FUNCTION IF EXISTS blobsql.part_sources;
-- This calls the old names. The event trigger on ALTER TABLE would run it during the migrations.
DROP FUNCTION IF EXISTS blobsql.part_copies;

-- Policies depend on this one, so it is renamed rather than dropped. One of them has the old name as
-- a column alias, and is created again.
DROP POLICY IF EXISTS follow_shared ON blobsql.image;
DO $$
BEGIN
    IF to_regproc('blobsql.keeps_apart') IS NOT NULL THEN
        ALTER FUNCTION blobsql.keeps_apart RENAME TO has_per_image_policy;
    END IF;
END
$$;
