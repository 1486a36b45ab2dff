-- The functions about blobs' labels.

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
