-- This event trigger notices at once when a followed table gains or loses a partition, or is dropped.
-- Only a superuser can create it. On a managed server, a worker notices within a few seconds.

CREATE OR REPLACE FUNCTION blobsql.after_table_change() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    dropped text[] := '{}';  -- the names of triggers
BEGIN
    -- A restore may not have made these yet, and DROP SCHEMA may have taken them.
    IF to_regclass('blobsql.followed_table') IS NULL OR to_regproc('blobsql.sync_table') IS NULL THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM blobsql.followed_table WHERE active) THEN
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' AND TG_TAG <> 'DROP TRIGGER' THEN
        dropped := ARRAY(
            SELECT address_names[3] FROM pg_event_trigger_dropped_objects() WHERE object_type = 'trigger'
        );
    END IF;
    PERFORM blobsql.sync_table(collection) FROM blobsql.followed_table
    WHERE active AND CASE WHEN blobsql.followed_columns(collection) IS NULL
        THEN blobsql.trigger_prefix(collection) || 'update' = ANY(dropped)
        ELSE (
            SELECT NOT (present.partitions <@ followed_table.partitions
                AND present.partitions @> followed_table.partitions)
            FROM blobsql.partitions_of(collection, source) present
        )
    END;
END
$$;
COMMENT ON FUNCTION blobsql.after_table_change IS 'Internal: call sync_table() after DDL on a followed table';
REVOKE EXECUTE ON FUNCTION blobsql.after_table_change FROM PUBLIC;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'blobsql_after_table_change') THEN
        CREATE EVENT TRIGGER blobsql_after_table_change ON ddl_command_end
        WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE') EXECUTE FUNCTION blobsql.after_table_change();
        CREATE EVENT TRIGGER blobsql_after_table_drop ON sql_drop
        EXECUTE FUNCTION blobsql.after_table_change();
    END IF;
END
$$;
