-- When a user adds a per-image policy, this event trigger gives each source an image of its own.
-- Only a superuser can create an event trigger, so on a managed server `init` splits them instead.

CREATE OR REPLACE FUNCTION blobsql.after_policy() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands()
        WHERE object_identity = 'blobsql.image' OR object_identity LIKE '% on blobsql.image'
    ) THEN
        IF to_regproc('blobsql.part_copies') IS NOT NULL THEN  -- a restore may not have made it yet
            PERFORM blobsql.part_copies();
        END IF;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.after_policy IS 'Internal: call part_copies() when the policies change';

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'blobsql_after_policy') THEN
        CREATE EVENT TRIGGER blobsql_after_policy ON ddl_command_end
        WHEN TAG IN ('ALTER TABLE', 'CREATE POLICY', 'ALTER POLICY')
        EXECUTE FUNCTION blobsql.after_policy();
    END IF;
END
$$;
