-- The functions that show an image's blobs.

CREATE OR REPLACE FUNCTION blobsql.blob_at(image_id bigint, x float8, y float8) RETURNS bigint
LANGUAGE sql STABLE STRICT PARALLEL UNSAFE
RETURN (SELECT r::bigint FROM blobsql.rows('blob_at', json_build_object(
    'image_id', image_id, 'x', x, 'y', y
)) r);
COMMENT ON FUNCTION blobsql.blob_at IS 'The smallest blob under a point (0..1, y downward), or NULL';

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
