-- The functions that say what images show.
-- A SET clause keeps a function from being inlined, so that the planner uses its ROWS and COST.

CREATE OR REPLACE FUNCTION blobsql.detect(
    query text,
    min_score float8 DEFAULT 0.5,
    k bigint DEFAULT NULL,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL,
    confined boolean DEFAULT false
)
RETURNS TABLE (
    image_id bigint, key text, path text, blob_id bigint, label text, score float8,
    x_min real, y_min real, x_max real, y_max real
)
LANGUAGE sql STABLE PARALLEL UNSAFE ROWS 100 COST 100000 SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT (r -> 'image_id')::bigint, r ->> 'key', r ->> 'path', (r -> 'blob_id')::bigint,
        r ->> 'label', (r -> 'score')::float8,
        (r -> 'x_min')::real, (r -> 'y_min')::real, (r -> 'x_max')::real, (r -> 'y_max')::real
    FROM blobsql.rows('detect', json_build_object(
        'text', query, 'min_score', min_score, 'k', k, 'bindings', bindings,
        'collection', collection, 'keys', keys, 'confined', confined
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.detect IS
    'A row and a box for each different thing that matches a query; k limits the images';

CREATE OR REPLACE FUNCTION blobsql.tags(
    image_id bigint, k bigint DEFAULT 10, min_score float8 DEFAULT 0.5, words text[] DEFAULT NULL
)
RETURNS TABLE (word text, score float8, blob_id bigint)
LANGUAGE sql STABLE PARALLEL UNSAFE ROWS 10 COST 20000 SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT r ->> 'word', (r -> 'score')::float8, (r -> 'blob_id')::bigint
    FROM blobsql.rows('tags', json_build_object(
        'image_id', image_id, 'k', k, 'min_score', min_score, 'words', words
    )) r
    WHERE image_id IS NOT NULL;  -- as an outer join gives it
END;
COMMENT ON FUNCTION blobsql.tags IS
    'What an image shows, best first, in the built-in vocabulary or in the given words';

CREATE OR REPLACE FUNCTION blobsql.facets(
    collection text DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL,
    k bigint DEFAULT 20,
    words text[] DEFAULT NULL
)
RETURNS TABLE (word text, images bigint)
LANGUAGE sql STABLE PARALLEL UNSAFE ROWS 20 COST 100000 SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT r ->> 'word', (r -> 'images')::bigint
    FROM blobsql.rows('facets', json_build_object(
        'collection', collection, 'keys', keys, 'k', k, 'words', words
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.facets IS
    'What some images show: each word and its number of images, commonest first';
