-- The functions that predict and check blobs' labels.

CREATE OR REPLACE FUNCTION blobsql.classify(
    labels jsonb,
    min_score float8 DEFAULT NULL,
    weights jsonb DEFAULT NULL,
    collection text DEFAULT NULL,
    among bigint[] DEFAULT NULL,
    keys text[] DEFAULT NULL
)
RETURNS TABLE (blob_id bigint, image_id bigint, label text, score float8)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint, r ->> 'label', (r -> 'score')::float8
    FROM blobsql.rows('classify', json_build_object(
        'labels', labels, 'min_score', min_score, 'weights', weights, 'collection', collection,
        'keys', keys
    ), among) r;
END;
COMMENT ON FUNCTION blobsql.classify IS
    'Give each blob the label of its nearest example; labels are like {"tiger": [12, 40]}';

CREATE OR REPLACE FUNCTION blobsql.audit(collection text DEFAULT NULL, k integer DEFAULT NULL)
RETURNS TABLE (
    rank integer, blob_id bigint, image_id bigint, label text, suggested text, score float8,
    nearest_blob_id bigint, key text, path text
)
LANGUAGE sql STABLE PARALLEL UNSAFE
BEGIN ATOMIC
    SELECT (r -> 'rank')::integer, (r -> 'blob_id')::bigint, (r -> 'image_id')::bigint,
        r ->> 'label', r ->> 'suggested', (r -> 'score')::float8, (r -> 'nearest_blob_id')::bigint,
        r ->> 'key', r ->> 'path'
    FROM blobsql.rows('audit', json_build_object('collection', collection, 'k', k)) r;
END;
COMMENT ON FUNCTION blobsql.audit IS
    'The blobs whose label disagrees with their nearest neighbours'', worst first';
