-- What writers need of the server: locks, the count of images, and a way to split shared images.

COMMENT ON TABLE blobsql.turn IS 'Internal: the rows that lock_slots locks';
COMMENT ON TABLE blobsql.tally IS 'Internal: see the view collections';

CREATE OR REPLACE FUNCTION blobsql.lock_slots(slots integer[]) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    -- In order, so that two batches can't deadlock. The mask bounds the table.
    INSERT INTO blobsql.turn SELECT DISTINCT slot & 16777215 FROM unnest(slots) slot ORDER BY 1
    ON CONFLICT (slot) DO UPDATE SET slot = excluded.slot
$$;
COMMENT ON FUNCTION blobsql.lock_slots IS 'Internal: wait for other writers of the same things';

CREATE OR REPLACE FUNCTION blobsql.count_images() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    changes blobsql.tally[] := '{}';
    change blobsql.tally;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE blobsql.tally;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        changes := ARRAY(
            SELECT (collection, count(*))::blobsql.tally FROM added WHERE NOT retired GROUP BY collection
        );
    END IF;
    IF TG_OP IN ('DELETE', 'UPDATE') THEN
        changes := changes || ARRAY(
            SELECT (collection, -count(*))::blobsql.tally FROM gone WHERE NOT retired GROUP BY collection
        );
    END IF;
    FOR change IN SELECT collection, sum(images) FROM unnest(changes) GROUP BY 1 HAVING sum(images) <> 0
    LOOP
        -- Rows that no one else holds are folded into the new one. An old snapshot might fail to.
        WITH folded AS (
            DELETE FROM blobsql.tally
            WHERE current_setting('transaction_isolation') = 'read committed' AND ctid = ANY(ARRAY(
                SELECT ctid FROM blobsql.tally WHERE collection = change.collection FOR UPDATE SKIP LOCKED
            ))
            RETURNING images
        )
        INSERT INTO blobsql.tally
        SELECT change.collection, change.images + coalesce(sum(images), 0) FROM folded
        HAVING change.images + coalesce(sum(images), 0) <> 0;
    END LOOP;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.count_images IS 'Internal: keep the table tally';
REVOKE EXECUTE ON FUNCTION blobsql.lock_slots, blobsql.count_images FROM PUBLIC;

DO $$
DECLARE
    event text;
    transitions text;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- Citus has no triggers, and counts on its workers
    END IF;
    FOR event, transitions IN
        SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE added'),
            ('update', 'REFERENCING OLD TABLE gone NEW TABLE added'),
            ('delete', 'REFERENCING OLD TABLE gone'),
            ('truncate', '')
        ) AS triggers (name, tables)
        WHERE NOT EXISTS (  -- replacing one would wait for every writer
            SELECT FROM pg_trigger WHERE (tgrelid, tgname) = ('blobsql.image'::regclass, 'tally_' || name)
        )
    LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON blobsql.image %s EXECUTE FUNCTION blobsql.count_images()',
            'tally_' || event, event, transitions
        );
    END LOOP;
    -- This counts what was stored without the triggers, as by an earlier format.
    INSERT INTO blobsql.tally
    SELECT collection, sum(images) FROM (
        SELECT collection, count(*) AS images FROM blobsql.image WHERE NOT retired GROUP BY 1
        UNION ALL
        SELECT collection, -images FROM blobsql.tally
    ) counts
    GROUP BY 1 HAVING sum(images) <> 0;
END
$$;

-- Each of `leaving` (all but one, if NULL) gets a copy of its image, unless it is the last source.
-- A value of the metadata that came through a source goes with that source alone. Any other stays,
-- and is copied too unless a policy may be keeping the sources' owners apart.
CREATE OR REPLACE FUNCTION blobsql.split_sources(images bigint[], leaving bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    apart boolean := blobsql.has_per_image_policy();
    original record;
    one record;
    parted jsonb[] := '{}';  -- for each image that changes or is made: its id, key, path and meta
    sources bigint[] := '{}';
    olds bigint[] := '{}';
    news bigint[] := '{}';
    made bigint;
    relation text;
    columns text;
BEGIN
    FOR original IN SELECT id, shard, key, meta FROM blobsql.image WHERE id = ANY(images) ORDER BY id
    LOOP
        DECLARE
            held blobsql.source[] := ARRAY(
                SELECT source FROM blobsql.source WHERE (image_id, shard) = (original.id, original.shard)
            );
            claimed text[] := ARRAY(
                SELECT DISTINCT pair.key FROM unnest(held) source, LATERAL (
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
                    FROM unnest(held)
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
                made := CASE WHEN one.leaves THEN nextval('blobsql.image_id_seq') ELSE original.id END;
                parted := parted || jsonb_build_object(
                    'id', made, 'old', original.id, 'key', one.key, 'path', one.path,
                    'shared', one.shared, 'meta', (
                        SELECT coalesce(jsonb_object_agg(
                            key, CASE WHEN key = ANY(claimed) THEN one.own -> key ELSE value END
                        ), '{}')
                        FROM jsonb_each(original.meta)
                        WHERE one.own ? key OR key <> ALL(claimed)
                            AND NOT (apart AND one.leaves AND key NOT IN ({file_fields}))
                    )
                );
                IF one.leaves THEN
                    sources := sources || one.id;
                    olds := olds || original.id;
                    news := news || made;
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
        ) USING olds, news, to_jsonb(parted);
    END LOOP;
    IF apart THEN
        UPDATE blobsql.blob SET (label, meta) = (NULL, NULL)
        WHERE image_id = ANY(news) AND NOT supplied AND (label IS NOT NULL OR meta IS NOT NULL);
    END IF;
    UPDATE blobsql.source SET image_id = new_id
    FROM unnest(sources, olds, news) moves (source_id, old_id, new_id)
    WHERE (image_id, id) = (old_id, source_id);
    UPDATE blobsql.image SET (key, path, shared, meta) = (new.key, new.path, new.shared, new.meta)
    FROM jsonb_to_recordset(to_jsonb(parted))
        new (id bigint, old bigint, key text, path text, shared boolean, meta jsonb)
    WHERE image.id = new.id AND new.id = old;
    RETURN news;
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
    WITH locked AS (UPDATE blobsql.image SET retired = retired WHERE shared RETURNING id)
    SELECT array_agg(id) INTO images FROM locked;
    RETURN CASE WHEN images IS NULL THEN '{}' ELSE blobsql.split_sources(images, NULL) END;
END
$$;
COMMENT ON FUNCTION blobsql.part_copies IS
    'Give each source an image of its own, if a policy needs that, and return the new ids';
