-- The functions that take query text.

CREATE OR REPLACE FUNCTION blobsql.page_matches(found text) RETURNS jsonb
LANGUAGE plpython3u IMMUTABLE STRICT PARALLEL SAFE SECURITY INVOKER
AS $$
{prelude}
from blobsql.model import result_pages
return result_pages.matches_json(found)
$$;
COMMENT ON FUNCTION blobsql.page_matches IS 'Internal: the matches of each image of a page';

-- blobsql/model/result_pages.py describes a page. OFFSET 0 makes each of its columns be parsed only
-- once, and the planner skips the columns that the caller doesn't select.
CREATE OR REPLACE FUNCTION blobsql.ranking(procedure text, arguments json, among bigint[])
RETURNS TABLE (
    category text, rank bigint, blob_id bigint, image_id bigint, path text, score float8,
    matches jsonb, key text, meta jsonb, cursor text
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT categories ->> n - 1, ranks[n], blob_ids[n], image_ids[n], paths ->> n - 1, scores[n],
        all_matches -> n - 1, keys ->> n - 1, metas -> n - 1,
        encode(float8send(scores[n]) || int8send(image_ids[n]) || int8send(ranks[n]), 'hex')
    FROM (
        SELECT
            ('[' || lines[1] || ']')::jsonb AS categories,
            ('{' || lines[2] || '}')::bigint[] AS ranks,
            ('{' || lines[3] || '}')::bigint[] AS blob_ids,
            ('{' || lines[4] || '}')::bigint[] AS image_ids,
            ('[' || lines[5] || ']')::jsonb AS paths,
            ('{' || lines[6] || '}')::float8[] AS scores,
            ('[' || lines[7] || ']')::jsonb AS keys,
            ('[' || lines[8] || ']')::jsonb AS metas,
            blobsql.page_matches(lines[9]) AS all_matches
        FROM (
            SELECT string_to_array(page, E'\n') AS lines
            FROM blobsql.call(
                procedure, arguments::text, array_send(array_remove(among, NULL))
            ) page
            WHERE blobsql.is_rows(page) OFFSET 0
        ) pages OFFSET 0
    ) parsed,
    generate_subscripts(image_ids, 1) n;
END;
COMMENT ON FUNCTION blobsql.ranking IS 'Internal: the rows of a procedure that returns pages';

-- A search ends with this LIMIT, which cuts no row. It tells the planner to expect k rows, not 1,000.
CREATE OR REPLACE FUNCTION blobsql.most_rows(k bigint, min_score float8) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN k > 0 THEN k WHEN k < 0 AND min_score IS NULL THEN 20 END;
COMMENT ON FUNCTION blobsql.most_rows IS 'Internal: the most rows that a search gives; NULL for any';

-- The default of k, the smallest bigint, means "not given". NULL can't mean that: it means all.
CREATE OR REPLACE FUNCTION blobsql.query(
    text text,
    k bigint DEFAULT '-9223372036854775808',
    skip bigint DEFAULT 0,
    min_score float8 DEFAULT NULL,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    exclude bigint[] DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    confined boolean DEFAULT false,
    after text DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (
    rank bigint, image_id bigint, path text, score float8, matches jsonb, key text, meta jsonb,
    cursor text
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r.rank, r.image_id, r.path, r.score, r.matches, r.key, r.meta, r.cursor
    FROM blobsql.ranking('query', json_build_object(
        'text', text, 'k', k, 'skip', skip, 'min_score', min_score, 'bindings', bindings,
        'collection', collection, 'exclude', array_remove(exclude, NULL), 'confined', confined,
        'after', after, 'keys', keys
    ), among) r
    LIMIT blobsql.most_rows(k, min_score);
END;
COMMENT ON FUNCTION blobsql.query IS
    'The exact top k images for a query. Without k: 20, or all that reach min_score if it is given';

CREATE OR REPLACE FUNCTION blobsql.interpret(text text, collection text DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE PARALLEL UNSAFE
RETURN (SELECT r #>> '{}' FROM blobsql.rows('interpret', json_build_object(
    'text', text, 'collection', collection
)) r);
COMMENT ON FUNCTION blobsql.interpret IS 'The query that some typed words most likely mean';

CREATE OR REPLACE FUNCTION blobsql.search(
    text text,
    k bigint DEFAULT '-9223372036854775808',
    skip bigint DEFAULT 0,
    min_score float8 DEFAULT NULL,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    exclude bigint[] DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    confined boolean DEFAULT false,
    after text DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (
    rank bigint, image_id bigint, path text, score float8, matches jsonb, key text, meta jsonb,
    cursor text
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r.rank, r.image_id, r.path, r.score, r.matches, r.key, r.meta, r.cursor
    FROM blobsql.ranking('query', json_build_object(
        'text', blobsql.interpret(text, collection), 'k', k, 'skip', skip, 'min_score', min_score,
        'bindings', bindings, 'collection', collection, 'exclude', array_remove(exclude, NULL),
        'confined', confined, 'after', after, 'keys', keys
    ), among) r
    LIMIT blobsql.most_rows(k, min_score);
END;
COMMENT ON FUNCTION blobsql.search IS
    'The exact top k images for any typed words: query(interpret(text)), with the same arguments';

CREATE OR REPLACE FUNCTION blobsql.query_groups(
    text text,
    image_ids bigint[],
    groups text[],
    k bigint DEFAULT 1,
    min_score float8 DEFAULT 0,
    bindings jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    confined boolean DEFAULT false,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (
    category text, rank bigint, image_id bigint, path text, score float8, matches jsonb, key text,
    meta jsonb, cursor text
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r.category, r.rank, r.image_id, r.path, r.score, r.matches, r.key, r.meta, r.cursor
    FROM blobsql.ranking('query_groups', json_build_object(
        'text', text, 'groups', groups, 'k', k, 'min_score', min_score, 'bindings', bindings,
        'collection', collection, 'confined', confined, 'keys', keys
    ), array_replace(image_ids, NULL, 0)) r;
END;
COMMENT ON FUNCTION blobsql.query_groups IS
    'The top k images of each group; image_ids[n] belongs to groups[n]';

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
