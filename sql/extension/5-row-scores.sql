-- shows(), which is called for each row. It avoids call(), which would cost ten times as much.

CREATE OR REPLACE FUNCTION blobsql.rows_written(relation regclass) RETURNS bigint
LANGUAGE sql STABLE PARALLEL RESTRICTED
RETURN pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
    + pg_stat_get_xact_tuples_deleted(relation);
COMMENT ON FUNCTION blobsql.rows_written IS 'Internal: a count that rises as you write to a table';

CREATE OR REPLACE FUNCTION blobsql.write_stamp() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    written text := CASE WHEN current_setting('track_counts')::boolean
        THEN (
            blobsql.rows_written('blobsql.collection') + blobsql.rows_written('blobsql.example')
            + blobsql.rows_written('blobsql.image') + blobsql.rows_written('blobsql.source')
            + blobsql.rows_written('blobsql.blob') + blobsql.rows_written('blobsql.scene')
        )::text
        ELSE random()::text
    END;
    -- Rolling back to a savepoint leaves those counters as they are, but undoes this setting.
    noted text := current_setting('blobsql.written', true);
BEGIN
    IF split_part(noted, ' ', 1) IS DISTINCT FROM written THEN
        noted := set_config('blobsql.written', concat_ws(' ', written, gen_random_uuid()), true);
    END IF;
    RETURN noted;
END
$$;
COMMENT ON FUNCTION blobsql.write_stamp IS
    'Internal: a text that changes when you write blobsql''s rows, or roll that back';

-- A backend keeps the work of shows() for as long as this stays the same. One message from a client
-- can run many statements, as a DO block does, so the statement's time is not enough. It doesn't
-- change with what a policy allows, nor with a write to a Citus shard.
CREATE OR REPLACE FUNCTION blobsql.statement_stamp() RETURNS bytea
LANGUAGE sql STABLE PARALLEL UNSAFE
RETURN timestamptz_send(statement_timestamp()) || pg_snapshot_send(pg_current_snapshot())
    || namesend(current_user) || CASE WHEN pg_current_xact_id_if_assigned() IS NULL THEN ''
        ELSE '\x00' || textsend(blobsql.write_stamp()) END;
COMMENT ON FUNCTION blobsql.statement_stamp IS
    'Internal: bytes that change with the client''s message, the role and blobsql''s rows';

CREATE OR REPLACE FUNCTION blobsql.row_score(
    collection text, key text, query text, bindings jsonb, confined boolean
)
RETURNS text
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY INVOKER
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
{prelude}
return plpython.shows(collection, key, query, bindings, confined)
$$;
COMMENT ON FUNCTION blobsql.row_score IS 'Internal: the result of shows() as text, or its error';

-- This answers most rows of a large table, so it repeats neither the prelude nor any SET.
CREATE OR REPLACE FUNCTION blobsql.known_score(
    collection text, key text, query text, bindings jsonb, confined boolean
)
RETURNS float8
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY INVOKER
AS $$
if SD:
    return SD["look_up"](*args)
{prelude}
SD["look_up"] = plpython.known_score
$$;
COMMENT ON FUNCTION blobsql.known_score IS 'Internal: a score that this statement has found, or NULL';

-- Its cost makes the planner test a row's other conditions first.
CREATE OR REPLACE FUNCTION blobsql.shows(
    collection text,
    key anycompatible,
    query text,
    bindings jsonb DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS float8
LANGUAGE plpgsql STABLE PARALLEL UNSAFE COST 1000 SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    -- For these types, a cast gives the same as key_text().
    known float8 := CASE WHEN pg_typeof(key) = ANY('{int8, int4, text, varchar, uuid}'::regtype[])
        THEN blobsql.known_score(collection, key::text, query, bindings, confined) END;
    line text;
BEGIN
    IF known IS NOT NULL THEN
        RETURN known;
    END IF;
    line := blobsql.row_score(collection, blobsql.key_text(key), query, bindings, confined);
    IF blobsql.is_rows(line) THEN
        RETURN line::float8;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.shows IS
    'The score of one row, by its key. NULL if the row is unknown, waiting or failed';
