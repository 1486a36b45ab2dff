-- The public views. They run with the caller's rights, so row-level security applies.

COMMENT ON TABLE blobsql.image IS 'Every image, retired ones too. Foreign keys can reference id';
COMMENT ON TABLE blobsql.blob IS 'Every blob, as stored. Foreign keys can reference id';
COMMENT ON TABLE blobsql.collection IS 'Each collection''s recipe. Foreign keys can reference name';
COMMENT ON TABLE blobsql.source IS 'Internal: see the view sources';
COMMENT ON TABLE blobsql.scene IS 'Internal: see the view image_descriptors';
COMMENT ON TABLE blobsql.picture IS 'Each image''s label map (a grey PNG) and thumbnail (a JPEG)';
COMMENT ON TABLE blobsql.pack IS 'Internal: the index';
COMMENT ON TABLE blobsql.pack_part IS 'Internal: the bytes of the index';
COMMENT ON TABLE blobsql.example IS 'Internal: see the view examples';
COMMENT ON TABLE blobsql.format IS 'The version of this schema';
COMMENT ON TABLE blobsql.judgement IS 'Whether a judge ticked an image that a query returned';
COMMENT ON COLUMN blobsql.judgement.round IS 'Shared by the images that were judged together';
COMMENT ON COLUMN blobsql.judgement.rank IS 'The image''s place in the query''s results, from 1';
COMMENT ON COLUMN blobsql.judgement.criterion IS 'What a tick is for: meaning, or looks';

CREATE OR REPLACE VIEW blobsql.images WITH (security_invoker) AS
SELECT id, collection, path, width, height, meta, key FROM blobsql.image WHERE NOT retired;
COMMENT ON VIEW blobsql.images IS 'The images that queries search. Update meta, or delete, through it';

CREATE OR REPLACE VIEW blobsql.sources WITH (security_invoker) AS
SELECT source.collection, source.key, source.path, source.image_id, source.meta
FROM blobsql.source JOIN blobsql.image ON (image.id, image.shard) = (source.image_id, source.shard)
WHERE NOT image.retired;
COMMENT ON VIEW blobsql.sources IS 'Where each image came from: a path, or a key of yours';

CREATE OR REPLACE VIEW blobsql.blobs WITH (security_invoker) AS
SELECT
    blob.id, blob.image_id, blob.number, blob.area, blob.x, blob.y,
    blob.x_min, blob.y_min, blob.x_max, blob.y_max, blob.center, blob.contrast, blob.anisotropy,
    blob.color_name,
    (
        SELECT string_agg(name || ' ' || round(share * 100) || '%', ', ')
        FROM blobsql.named_shares(blob.names) WHERE share >= 0.1
    ) AS colors,
    (SELECT jsonb_object_agg(name, share) FROM blobsql.named_shares(blob.names)) AS color_shares,
    blobsql.histogram(blob.color) AS color,
    blob.label, blob.key, blob.meta
FROM blobsql.blob
WHERE EXISTS (  -- a view with a join could not be updated
    SELECT FROM blobsql.image
    WHERE (image.id, image.shard) = (blob.image_id, blob.shard) AND NOT image.retired
);
COMMENT ON VIEW blobsql.blobs IS 'The regions of each image. Positions are in 0..1, y downward';
COMMENT ON COLUMN blobsql.blobs.number IS 'Its value in the label map: 1 is the largest blob';
COMMENT ON COLUMN blobsql.blobs.area IS 'A fraction of the image';
COMMENT ON COLUMN blobsql.blobs.center IS 'Whether it has the most pixels in the middle ninth';
COMMENT ON COLUMN blobsql.blobs.color_name IS 'The commonest of 11 basic colour names';
COMMENT ON COLUMN blobsql.blobs.colors IS 'The names that cover a tenth of it or more';
COMMENT ON COLUMN blobsql.blobs.color_shares IS 'The share of each name that occurs';
COMMENT ON COLUMN blobsql.blobs.color IS 'The share of each of color_bins';
COMMENT ON COLUMN blobsql.blobs.label IS 'What it is, as you supplied or updated it';
COMMENT ON COLUMN blobsql.blobs.key IS 'Your name for a region that you supplied';
COMMENT ON COLUMN blobsql.blobs.meta IS 'Any JSON of yours, as you supplied or updated it';

CREATE OR REPLACE VIEW blobsql.descriptors WITH (security_invoker) AS
SELECT image.collection, image.retired, blob.*
FROM blobsql.blob JOIN blobsql.image ON (image.id, image.shard) = (blob.image_id, blob.shard);
COMMENT ON VIEW blobsql.descriptors IS 'Each blob''s descriptors, for the distance functions';

CREATE OR REPLACE VIEW blobsql.image_descriptors WITH (security_invoker) AS
SELECT image.collection, image.retired, scene.*
FROM blobsql.scene JOIN blobsql.image ON (image.id, image.shard) = (scene.image_id, scene.shard);
COMMENT ON VIEW blobsql.image_descriptors IS
    'Each whole image''s descriptors, for the image_..._distance functions';

CREATE OR REPLACE VIEW blobsql.collections WITH (security_invoker) AS
SELECT
    name,
    recipe ->> 'name' AS recipe,
    CASE WHEN blobsql.is_restricted(name)
        THEN (SELECT count(*) FROM blobsql.images WHERE images.collection = name)
        ELSE (SELECT coalesce(sum(images), 0)::bigint FROM blobsql.tally WHERE collection = name)
    END AS images,
    (recipe ->> 'cutoff')::float8 AS cutoff,
    (recipe -> 'weights')::jsonb AS weights,
    (recipe -> 'parameters')::jsonb || (recipe -> 'model')::jsonb AS options
FROM blobsql.collection;
COMMENT ON VIEW blobsql.collections IS 'Each collection, with its recipe and number of images';
