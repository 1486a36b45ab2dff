-- The template of a feature's distance function. The extension gets one for each feature.
CREATE OR REPLACE FUNCTION blobsql.{function}(a bytea, b bytea) RETURNS float8
LANGUAGE plpython3u IMMUTABLE STRICT PARALLEL SAFE SECURITY INVOKER COST 2000
AS $$
{prelude}
return plpython.distance({feature}, {scope}, a, b)
$$;
COMMENT ON FUNCTION blobsql.{function} IS {comment};
