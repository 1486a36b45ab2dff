-- Sources with the same picture share one image. These functions give them an image each.

-- Give each source in `leaving` a copy of its image, and return the copies' ids. One source always
-- keeps the original, so NULL for `leaving` means all sources but one.
--
-- A metadata field that came from a source goes with that source only. Any other field stays on the
-- original, and is also copied unless a per-image policy means that the copy may have another owner.
CREATE OR REPLACE FUNCTION blobsql.split_sources(images bigint[], leaving bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    per_image_policy boolean := blobsql.has_per_image_policy();
    original record;
    one record;
    new_rows jsonb[] := '{}';  -- id, key, path and meta of each changed or new image
    sources bigint[] := '{}';
    old_ids bigint[] := '{}';
    new_ids bigint[] := '{}';
    new_image bigint;
    relation text;
    columns text;
BEGIN
    FOR original IN SELECT id, shard, key, meta FROM blobsql.image WHERE id = ANY(images) ORDER BY id
    LOOP
        DECLARE
            its_sources blobsql.source[] := ARRAY(
                SELECT source FROM blobsql.source WHERE (image_id, shard) = (original.id, original.shard)
            );
            source_fields text[] := ARRAY(
                SELECT DISTINCT pair.key FROM unnest(its_sources) source, LATERAL (
                    SELECT * FROM jsonb_each(source.meta) UNION ALL SELECT * FROM jsonb_each(source.attached)
                ) pair WHERE original.meta -> pair.key = pair.value
            );
        BEGIN
            FOR one IN
                WITH ranked AS (
                    SELECT id, key, path, meta || attached AS own,
                        coalesce(id = ANY(leaving), true) AND row_number() OVER (
                            ORDER BY id = ANY(leaving), key = original.key COLLATE "C" DESC, id
                        ) > 1 AS leaves
                    FROM unnest(its_sources)
                )
                SELECT id, key, path, own, true AS leaves, false AS shared FROM ranked WHERE leaves
                UNION ALL (
                    SELECT id, key, path, (
                        SELECT jsonb_object_agg(pair.key, value ORDER BY id)
                        FROM ranked, jsonb_each(own) pair WHERE NOT leaves
                    ), false, count(*) OVER () > 1
                    FROM ranked WHERE NOT leaves ORDER BY key = original.key COLLATE "C" DESC, id LIMIT 1
                )
                ORDER BY id
            LOOP
                new_image := CASE WHEN one.leaves THEN nextval('blobsql.image_id_seq') ELSE original.id END;
                new_rows := new_rows || jsonb_build_object(
                    'id', new_image, 'old', original.id, 'key', one.key, 'path', one.path,
                    'shared', one.shared, 'meta', (
                        SELECT coalesce(jsonb_object_agg(
                            key, CASE WHEN key = ANY(source_fields) THEN one.own -> key ELSE value END
                        ), '{}')
                        FROM jsonb_each(original.meta)
                        WHERE one.own ? key OR key <> ALL(source_fields)
                            AND NOT (per_image_policy AND one.leaves AND key NOT IN ({file_fields}))
                    )
                );
                IF one.leaves THEN
                    sources := sources || one.id;
                    old_ids := old_ids || original.id;
                    new_ids := new_ids || new_image;
                END IF;
            END LOOP;
        END;
    END LOOP;

    FOREACH relation IN ARRAY ARRAY['image', 'blob', 'scene', 'picture'] LOOP
        SELECT string_agg(quote_ident(attname), ', ') INTO columns FROM pg_attribute
        WHERE attrelid = ('blobsql.' || relation)::regclass AND attnum > 0 AND NOT attisdropped
            AND attgenerated = '' AND attname NOT IN ('id', 'image_id')
            AND (relation <> 'image' OR attname NOT IN ('key', 'path', 'shared', 'meta'));
        EXECUTE format(
            CASE relation WHEN 'image' THEN
                'INSERT INTO blobsql.image (id, key, path, shared, meta, %2$s) '
                'SELECT new.id, new.key, new.path, new.shared, new.meta, %2$s '
                'FROM jsonb_to_recordset($3) '
                'new (id bigint, old bigint, key text, path text, shared boolean, meta jsonb) '
                'JOIN blobsql.image ON image.id = old WHERE new.id <> old'
            ELSE
                'INSERT INTO blobsql.%1$I (image_id, %2$s) SELECT new_id, %2$s '
                'FROM unnest($1, $2) copies (old_id, new_id) JOIN blobsql.%1$I ON image_id = old_id'
            END, relation, columns
        ) USING old_ids, new_ids, to_jsonb(new_rows);
    END LOOP;
    IF per_image_policy THEN
        UPDATE blobsql.blob SET (label, meta) = (NULL, NULL)
        WHERE image_id = ANY(new_ids) AND NOT supplied AND (label IS NOT NULL OR meta IS NOT NULL);
    END IF;
    UPDATE blobsql.source SET image_id = new_id
    FROM unnest(sources, old_ids, new_ids) moves (source_id, old_id, new_id)
    WHERE (image_id, id) = (old_id, source_id);
    UPDATE blobsql.image SET (key, path, shared, meta) = (new.key, new.path, new.shared, new.meta)
    FROM jsonb_to_recordset(to_jsonb(new_rows))
        new (id bigint, old bigint, key text, path text, shared boolean, meta jsonb)
    WHERE image.id = new.id AND new.id = old;
    RETURN new_ids;
END
$$;
COMMENT ON FUNCTION blobsql.split_sources IS 'Internal: give sources images of their own';

CREATE OR REPLACE FUNCTION blobsql.part_copies() RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    images bigint[];
BEGIN
    IF NOT blobsql.has_per_image_policy() THEN
        RETURN '{}';
    END IF;
    images := blobsql.lock_images(ARRAY(SELECT id FROM blobsql.image WHERE shared));
    RETURN CASE WHEN images = '{}' THEN images ELSE blobsql.split_sources(images, NULL) END;
END
$$;
COMMENT ON FUNCTION blobsql.part_copies IS
    'Give each source an image of its own, if a policy needs that, and return the new ids';
