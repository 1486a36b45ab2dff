-- Rename the table of locks, and drop two functions that only format 1 used.

ALTER TABLE blobsql.turn RENAME TO lock_slot;

DO $$
DECLARE
    null_columns text;
BEGIN
    -- Format 1's view `blobs` calls this function. Users' views may depend on that view, so it is
    -- emptied rather than dropped, and sql/objects/ then defines it again.
    IF to_regproc('blobsql.commonest_name') IS NOT NULL THEN
        SELECT string_agg(
            format('NULL::%s AS %I', format_type(atttypid, atttypmod), attname), ', ' ORDER BY attnum
        ) INTO null_columns
        FROM pg_attribute WHERE attrelid = 'blobsql.blobs'::regclass;
        EXECUTE 'CREATE OR REPLACE VIEW blobsql.blobs AS SELECT ' || null_columns;
        DROP FUNCTION blobsql.commonest_name;
    END IF;

    IF to_regproc('blobsql.load_pack') IS NOT NULL THEN
        IF EXISTS (
            SELECT FROM pg_depend
            WHERE (classid, objid, deptype) = ('pg_proc'::regclass, to_regproc('blobsql.load_pack'), 'e')
        ) THEN
            ALTER EXTENSION blobsql DROP FUNCTION blobsql.load_pack;
        END IF;
        DROP FUNCTION blobsql.load_pack;
    END IF;
END
$$;
