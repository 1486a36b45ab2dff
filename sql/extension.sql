-- The PL/Python entry points, and the typed SQL functions in front of them.
-- This script runs again at each upgrade. No table or view depends on anything in it.
-- `init` fills in the prelude, which finds the Python package, and adds the distance functions.

CREATE OR REPLACE FUNCTION blobsql.call(procedure text, arguments text, among bytea)
RETURNS SETOF text
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY INVOKER
ROWS 1  -- so the planner expects 100 results, and joins them to other tables by index
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
{prelude}
return plpython.call(procedure, arguments, among)
$$;
COMMENT ON FUNCTION blobsql.call IS 'Internal: run a procedure, giving JSON arrays of rows, or its error';

CREATE OR REPLACE FUNCTION blobsql.change(procedure text, arguments text) RETURNS SETOF text
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY INVOKER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
return plpython.call(procedure, arguments, None)
$$;
COMMENT ON FUNCTION blobsql.change IS 'Internal: as call(), for a procedure that writes';

CREATE OR REPLACE FUNCTION blobsql.load_pack(digest bytea) RETURNS void
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
{prelude}
plpython.load_pack(digest)
$$;
COMMENT ON FUNCTION blobsql.load_pack IS 'Internal: put a pack in the cache, without showing it';

CREATE OR REPLACE FUNCTION blobsql.index_images(collection text, ids bigint[], settle boolean)
RETURNS void
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
{prelude}
plpython.index_images(collection, ids, settle)
$$;
COMMENT ON FUNCTION blobsql.index_images IS 'Internal: add new images to the index, and merge packs';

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
COMMENT ON FUNCTION blobsql.fail IS 'Internal: raise an error that a procedure gave';

-- It belongs in a WHERE: a column that the caller doesn't use, as under count(*), is not computed.
CREATE OR REPLACE FUNCTION blobsql.is_rows(line text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN starts_with(line, '!') THEN blobsql.fail(substr(line, 2)::jsonb) ELSE true END;
COMMENT ON FUNCTION blobsql.is_rows IS 'Internal: true for a procedure''s rows; raises its error';

CREATE OR REPLACE FUNCTION blobsql.rows(procedure text, arguments json, among bigint[] DEFAULT NULL)
RETURNS SETOF jsonb
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT jsonb_array_elements(line::jsonb)
    FROM blobsql.call(procedure, arguments::text, array_send(array_remove(among, NULL))) line
    WHERE blobsql.is_rows(line);
END;
COMMENT ON FUNCTION blobsql.rows IS 'Internal: the rows of a procedure';

CREATE OR REPLACE FUNCTION blobsql.query(
    text text,
    k bigint DEFAULT 20,
    skip bigint DEFAULT 0,
    min_score float8 DEFAULT 0,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    exclude bigint[] DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS TABLE (rank bigint, image_id bigint, path text, score float8, matches jsonb)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'rank')::bigint, (r -> 'image_id')::bigint, r ->> 'path', (r -> 'score')::float8,
        r -> 'matches'
    FROM blobsql.rows('query', json_build_object(
        'text', text, 'k', k, 'skip', skip, 'min_score', min_score, 'bindings', bindings,
        'collection', collection, 'exclude', array_remove(exclude, NULL), 'confined', confined
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.query IS
    'The exact top k images for a query, such as like(b1) AND (like(b2) OR left_of(b3, b4))';

CREATE OR REPLACE FUNCTION blobsql.query_groups(
    text text,
    image_ids bigint[],
    groups text[],
    k bigint DEFAULT 1,
    min_score float8 DEFAULT 0,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS TABLE (category text, rank bigint, image_id bigint, path text, score float8, matches jsonb)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r ->> 'category', (r -> 'rank')::bigint, (r -> 'image_id')::bigint, r ->> 'path',
        (r -> 'score')::float8, r -> 'matches'
    FROM blobsql.rows('query_groups', json_build_object(
        'text', text, 'image_ids', image_ids, 'groups', groups, 'k', k, 'min_score', min_score,
        'bindings', bindings, 'collection', collection, 'confined', confined
    )) r;
END;
COMMENT ON FUNCTION blobsql.query_groups IS
    'The top k images of each group in one pass; image_ids[n] belongs to groups[n]';

CREATE OR REPLACE FUNCTION blobsql.compile(
    text text,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS text
LANGUAGE sql STABLE PARALLEL UNSAFE
RETURN (SELECT r #>> '{}' FROM blobsql.rows('compile', json_build_object(
    'text', text, 'bindings', bindings, 'collection', collection, 'confined', confined
)) r);
COMMENT ON FUNCTION blobsql.compile IS 'The SELECT that defines a query''s score for every image';

CREATE OR REPLACE FUNCTION blobsql.explain(
    text text,
    image_id bigint,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS TABLE (
    term text, blob_id bigint, feature text, distance float8, weight float8, score float8,
    decided boolean, image_score float8
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r ->> 'term', (r ->> 'blob_id')::bigint, r ->> 'feature', (r ->> 'distance')::float8,
        (r ->> 'weight')::float8, (r -> 'score')::float8, (r -> 'decided')::boolean,
        (r -> 'image_score')::float8
    FROM blobsql.rows('explain', json_build_object(
        'text', text, 'image_id', image_id, 'bindings', bindings, 'collection', collection,
        'confined', confined
    )) r;
END;
COMMENT ON FUNCTION blobsql.explain IS
    'Why an image scores as it does: a row for each feature of each term''s blob';

CREATE OR REPLACE FUNCTION blobsql.distance(a bigint, b bigint, weights jsonb DEFAULT '{}')
RETURNS float8
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
RETURN (SELECT r::float8 FROM blobsql.rows('distance', json_build_object(
    'a', a, 'b', b, 'weights', weights
)) r);
COMMENT ON FUNCTION blobsql.distance IS
    'The weighted distance between two blobs; weights are like {"color": 1, "texture": 0}';

CREATE OR REPLACE FUNCTION blobsql.similarity(a bigint, b bigint, weights jsonb DEFAULT '{}')
RETURNS float8
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
RETURN (SELECT r::float8 FROM blobsql.rows('similarity', json_build_object(
    'a', a, 'b', b, 'weights', weights
)) r);
COMMENT ON FUNCTION blobsql.similarity IS 'The score between two blobs: exp(-distance / 2)';

CREATE OR REPLACE FUNCTION blobsql.similar_blobs(
    blob bigint,
    k bigint DEFAULT 20,
    min_score float8 DEFAULT 0,
    weights jsonb DEFAULT NULL,
    collection text DEFAULT NULL
)
RETURNS TABLE (rank bigint, blob_id bigint, image_id bigint, path text, score float8)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'rank')::bigint, (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint, r ->> 'path',
        (r -> 'score')::float8
    FROM blobsql.rows('similar_blobs', json_build_object(
        'blob', blob, 'k', k, 'min_score', min_score, 'weights', weights, 'collection', collection
    )) r;
END;
COMMENT ON FUNCTION blobsql.similar_blobs IS 'The exact top k other blobs that are like a blob';

CREATE OR REPLACE FUNCTION blobsql.similar_pairs(
    min_score float8,
    collection text DEFAULT 'default',
    weights jsonb DEFAULT NULL,
    min_area float8 DEFAULT 0,
    among bigint[] DEFAULT NULL
)
RETURNS TABLE (
    blob_id bigint, image_id bigint, other_blob_id bigint, other_image_id bigint, score float8
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint, (r -> 'other_blob_id')::bigint,
        (r -> 'other_image_id')::bigint, (r -> 'score')::float8
    FROM blobsql.rows('similar_pairs', json_build_object(
        'min_score', min_score, 'collection', collection, 'weights', weights, 'min_area', min_area
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.similar_pairs IS
    'Every pair of blobs, in different images, that scores at least min_score; best first';

CREATE OR REPLACE FUNCTION blobsql.classify(
    labels jsonb,
    min_score float8 DEFAULT NULL,
    weights jsonb DEFAULT NULL,
    collection text DEFAULT NULL
)
RETURNS TABLE (blob_id bigint, image_id bigint, label text, score float8)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint, r ->> 'label', (r -> 'score')::float8
    FROM blobsql.rows('classify', json_build_object(
        'labels', labels, 'min_score', min_score, 'weights', weights, 'collection', collection
    )) r;
END;
COMMENT ON FUNCTION blobsql.classify IS
    'Give each blob the label of its nearest example; labels are like {"tiger": [12, 40]}';

CREATE OR REPLACE FUNCTION blobsql.save_example(name text, blob bigint) RETURNS text
LANGUAGE sql VOLATILE PARALLEL UNSAFE
RETURN (SELECT line::jsonb ->> 0 FROM blobsql.change('save_example', json_build_object(
    'name', name, 'blob', blob
)::text) line WHERE blobsql.is_rows(line));
COMMENT ON FUNCTION blobsql.save_example IS
    'Keep a copy of a blob''s descriptors as :name in its collection, replacing any of that name';

CREATE OR REPLACE FUNCTION blobsql.blob_at(image_id bigint, x float8, y float8) RETURNS bigint
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
RETURN (SELECT r::bigint FROM blobsql.rows('blob_at', json_build_object(
    'image_id', image_id, 'x', x, 'y', y
)) r);
COMMENT ON FUNCTION blobsql.blob_at IS 'The blob under a point (0..1, y downward), or NULL';

CREATE OR REPLACE FUNCTION blobsql.show(image_id bigint, width integer DEFAULT 64) RETURNS SETOF text
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r #>> '{}'
    FROM blobsql.rows('show', json_build_object('image_id', image_id, 'width', width)) r;
END;
COMMENT ON FUNCTION blobsql.show IS 'An image''s blobs drawn as text, with their ids and colours';

CREATE OR REPLACE FUNCTION blobsql.mask(blob bigint) RETURNS bytea
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
RETURN (SELECT decode(r #>> '{}', 'hex') FROM blobsql.rows('mask', json_build_object('blob', blob)) r);
COMMENT ON FUNCTION blobsql.mask IS 'A PNG file the size of the thumbnail, white on the blob';

-- Everyone may call a new function unless told otherwise. sql/roles.sql grants this to writers.
REVOKE EXECUTE ON FUNCTION blobsql.index_images FROM PUBLIC;
