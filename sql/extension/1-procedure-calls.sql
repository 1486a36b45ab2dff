-- The PL/Python functions that run blobsql/procedures/. Later files wrap them in typed functions.
-- This folder's scripts run again at each upgrade. No table or view of ours depends on them.
-- `init` fills in the prelude, which finds the Python package, and adds the distance functions.

SET LOCAL search_path = pg_catalog, pg_temp;

CREATE OR REPLACE FUNCTION blobsql.call(procedure text, arguments text, among bytea)
RETURNS SETOF text
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY INVOKER
ROWS 1 COST 100000  -- a line holds many results; the callers say how many
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
{prelude}
return plpython.call(procedure, arguments, among)
$$;
COMMENT ON FUNCTION blobsql.call IS 'Internal: run a procedure, and return its rows or its error';

CREATE OR REPLACE FUNCTION blobsql.change(procedure text, arguments text) RETURNS SETOF text
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY INVOKER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
return plpython.call(procedure, arguments, None)
$$;
COMMENT ON FUNCTION blobsql.change IS 'Internal: as call(), for a procedure that writes';

-- An error raised from Python would show its traceback, so it travels as a row and is raised here.
CREATE OR REPLACE FUNCTION blobsql.fail(error jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    -- A detail starts on its own line, so that carets stand under what they point at.
    detail text := E'\n' || (error ->> 'detail');
    hint text := error ->> 'hint';
    message text := error ->> 'message';
    code text := error ->> 'sqlstate';
BEGIN
    IF detail IS NOT NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = concat_ws(E'\n', detail, hint);
    ELSIF hint IS NOT NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
    END IF;
    RAISE USING ERRCODE = code, MESSAGE = message;
END
$$;
COMMENT ON FUNCTION blobsql.fail IS 'Internal: raise an error that a procedure returned';

-- Call this in a WHERE clause. In the select list, the planner would drop it under count(*).
CREATE OR REPLACE FUNCTION blobsql.is_rows(line text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN starts_with(line, '!') THEN blobsql.fail(substr(line, 2)::jsonb) ELSE true END;
COMMENT ON FUNCTION blobsql.is_rows IS 'Internal: raise a line of call() if it is an error; else true';

CREATE OR REPLACE FUNCTION blobsql.rows(procedure text, arguments json, among bigint[] DEFAULT NULL)
RETURNS SETOF jsonb
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT jsonb_array_elements(line::jsonb)
    FROM blobsql.call(procedure, arguments::text, array_send(array_remove(among, NULL))) line
    WHERE blobsql.is_rows(line);
END;
COMMENT ON FUNCTION blobsql.rows IS 'Internal: the rows of a procedure';
