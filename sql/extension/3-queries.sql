-- The functions that take query text.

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
    decided boolean, image_score float8, example text, example_score float8, steps jsonb,
    contribution float8
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r ->> 'term', (r ->> 'blob_id')::bigint, r ->> 'feature', (r ->> 'distance')::float8,
        (r ->> 'weight')::float8, (r -> 'score')::float8, (r -> 'decided')::boolean,
        (r -> 'image_score')::float8, r ->> 'example', (r ->> 'example_score')::float8, r -> 'steps',
        (r -> 'contribution')::float8
    FROM blobsql.rows('explain', json_build_object(
        'text', text, 'image_id', image_id, 'bindings', bindings, 'collection', collection,
        'confined', confined
    )) r;
END;
COMMENT ON FUNCTION blobsql.explain IS
    'Why an image scores as it does: a row for each feature of each blob that a term used';
