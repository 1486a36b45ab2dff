-- Triggers keep each collection's number of images in the table `tally`, so that listing the
-- collections needs no scan. A collection's rows there add up to its count.

COMMENT ON TABLE blobsql.tally IS 'Internal: see the view collections';

CREATE OR REPLACE FUNCTION blobsql.count_images() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    changes blobsql.tally[] := '{}';
    change blobsql.tally;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE blobsql.tally;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        changes := ARRAY(
            SELECT (collection, count(*))::blobsql.tally FROM added WHERE NOT retired GROUP BY collection
        );
    END IF;
    IF TG_OP IN ('DELETE', 'UPDATE') THEN
        changes := changes || ARRAY(
            SELECT (collection, -count(*))::blobsql.tally FROM gone WHERE NOT retired GROUP BY collection
        );
    END IF;
    FOR change IN SELECT collection, sum(images) FROM unnest(changes) GROUP BY 1 HAVING sum(images) <> 0
    LOOP
        -- Add a row, and merge into it the rows that no other writer has locked. Only under READ
        -- COMMITTED, since with an older snapshot the DELETE could be a serialization failure.
        WITH folded AS (
            DELETE FROM blobsql.tally
            WHERE current_setting('transaction_isolation') = 'read committed' AND ctid = ANY(ARRAY(
                SELECT ctid FROM blobsql.tally WHERE collection = change.collection FOR UPDATE SKIP LOCKED
            ))
            RETURNING images
        )
        INSERT INTO blobsql.tally
        SELECT change.collection, change.images + coalesce(sum(images), 0) FROM folded
        HAVING change.images + coalesce(sum(images), 0) <> 0;
    END LOOP;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.count_images IS 'Internal: update the table tally';
REVOKE EXECUTE ON FUNCTION blobsql.count_images FROM PUBLIC;

DO $$
DECLARE
    event text;
    transitions text;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- on Citus, the view `collections` counts the rows themselves
    END IF;
    FOR event, transitions IN
        SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE added'),
            ('update', 'REFERENCING OLD TABLE gone NEW TABLE added'),
            ('delete', 'REFERENCING OLD TABLE gone'),
            ('truncate', '')
        ) AS triggers (name, tables)
        WHERE NOT EXISTS (  -- replacing one would wait for every writer
            SELECT FROM pg_trigger WHERE (tgrelid, tgname) = ('blobsql.image'::regclass, 'tally_' || name)
        )
    LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON blobsql.image %s EXECUTE FUNCTION blobsql.count_images()',
            'tally_' || event, event, transitions
        );
    END LOOP;
    -- Correct the counts for any rows that were written while the triggers were absent or disabled.
    INSERT INTO blobsql.tally
    SELECT collection, sum(images) FROM (
        SELECT collection, count(*) AS images FROM blobsql.image WHERE NOT retired GROUP BY 1
        UNION ALL
        SELECT collection, -images FROM blobsql.tally
    ) counts
    GROUP BY 1 HAVING sum(images) <> 0;
END
$$;
