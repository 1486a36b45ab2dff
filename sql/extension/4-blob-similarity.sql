-- The functions that compare blobs with each other.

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
COMMENT ON FUNCTION blobsql.similarity IS 'The score that like(a) gives blob b';

-- The default of k is as in query().
CREATE OR REPLACE FUNCTION blobsql.similar_blobs(
    blob bigint,
    k bigint DEFAULT '-9223372036854775808',
    min_score float8 DEFAULT NULL,
    weights jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (rank bigint, blob_id bigint, image_id bigint, path text, score float8)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r.rank, r.blob_id, r.image_id, r.path, r.score
    FROM blobsql.ranking('similar_blobs', json_build_object(
        'blob', blob, 'k', k, 'min_score', min_score, 'weights', weights, 'collection', collection,
        'keys', keys
    ), among) r
    LIMIT blobsql.most_rows(k, min_score);
END;
COMMENT ON FUNCTION blobsql.similar_blobs(bigint, bigint, float8, jsonb, text, bigint[], text[]) IS
    'The exact top k other blobs that are like a blob';

CREATE OR REPLACE FUNCTION blobsql.similar_blobs(
    blob text,
    k bigint DEFAULT '-9223372036854775808',
    min_score float8 DEFAULT NULL,
    weights jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    bindings jsonb DEFAULT NULL,
    confined boolean DEFAULT false,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (rank bigint, blob_id bigint, image_id bigint, path text, score float8)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT r.rank, r.blob_id, r.image_id, r.path, r.score
    FROM blobsql.ranking('similar_blobs', json_build_object(
        'blob', blob, 'k', k, 'min_score', min_score, 'weights', weights, 'collection', collection,
        'bindings', bindings, 'confined', confined, 'keys', keys
    ), among) r
    LIMIT blobsql.most_rows(k, min_score);
END;
COMMENT ON FUNCTION blobsql.similar_blobs(text, bigint, float8, jsonb, text, jsonb, boolean, bigint[], text[]) IS
    'The exact top k blobs for a blob expression, such as near(child, ball)';

CREATE OR REPLACE FUNCTION blobsql.similar_pairs(
    min_score float8,
    collection text DEFAULT 'default',
    weights jsonb DEFAULT NULL,
    min_area float8 DEFAULT 0,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (
    blob_id bigint, image_id bigint, other_blob_id bigint, other_image_id bigint, score float8
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint, (r -> 'other_blob_id')::bigint,
        (r -> 'other_image_id')::bigint, (r -> 'score')::float8
    FROM blobsql.rows('similar_pairs', json_build_object(
        'min_score', min_score, 'collection', collection, 'weights', weights, 'min_area', min_area,
        'keys', keys
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.similar_pairs IS
    'Every pair of blobs, in different images, that scores at least min_score; best first';
