-- Look up an image's id by name, its thumbnail, and its shard.

CREATE OR REPLACE FUNCTION blobsql.image_id(name text, collection text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    ids bigint[];
    keys text[];
    typed text := blobsql.fold(name);
    tail text := substring(typed FROM '[^ /]*$');  -- a cheap filter, since fold() is slow
BEGIN
    IF name IS NULL THEN
        RETURN NULL;
    END IF;
    -- Try the exact spelling first. A match on a key wins over a match on the end of a path.
    SELECT array_agg(DISTINCT s.image_id), array_agg(s.collection || ': ' || s.key) INTO ids, keys
    FROM blobsql.source s
    JOIN blobsql.image i ON (i.id, i.shard) = (s.image_id, s.shard)
    WHERE (s.collection = coalesce(image_id.collection, s.collection)) IS TRUE AND (
        s.key = image_id.name
        OR s.name = substring(image_id.name FROM '[^/]*$')
        AND (s.path = image_id.name OR right(s.path, length(image_id.name) + 1) = '/' || image_id.name)
    )
    GROUP BY s.key = image_id.name
    ORDER BY s.key = image_id.name DESC
    LIMIT 1;

    IF ids IS NULL THEN  -- try again, ignoring the differences that fold() removes
        SELECT array_agg(DISTINCT s.image_id), array_agg(s.collection || ': ' || s.key) INTO ids, keys
        FROM blobsql.source s
        JOIN blobsql.image i ON (i.id, i.shard) = (s.image_id, s.shard)
        WHERE s.collection = coalesce(image_id.collection, s.collection) AND (
            CASE WHEN octet_length(concat(s.key, s.path)) > length(concat(s.key, s.path))
                OR strpos(lower(concat(s.key, s.path) COLLATE "default"), tail) > 0
            THEN blobsql.fold(s.key) = typed
                OR right('/' || blobsql.fold(s.path), length(typed) + 1) = '/' || typed
            END
        );
    END IF;

    IF ids IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('no image is called %s', to_json(name)),
            HINT = 'Give a key, or the end of a path, from blobsql.sources.';
    ELSIF cardinality(ids) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s images are called %s', cardinality(ids), to_json(name)),
            DETAIL = format('They include %s.', to_json(keys[:3])),
            HINT = 'Give more of the path, or the collection.';
    END IF;
    RETURN ids[1];
END
$$;
COMMENT ON FUNCTION blobsql.image_id IS 'The image with this key, or whose path ends so';

CREATE OR REPLACE FUNCTION blobsql.thumbnail(image_id bigint) RETURNS bytea
LANGUAGE sql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT picture.thumbnail
    FROM blobsql.picture
    JOIN blobsql.image ON (image.id, image.shard) = (picture.image_id, picture.shard)
    WHERE image.id = $1
$$;
COMMENT ON FUNCTION blobsql.thumbnail IS 'The image at working size, as a JPEG file';

CREATE OR REPLACE FUNCTION blobsql.shard_of(hash bytea) RETURNS smallint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN 0;
COMMENT ON FUNCTION blobsql.shard_of IS 'Internal: the shard for a content hash; 0 on one server';
