-- The text models in `words_part`. No role may list that table: a model is read by its digest, which
-- its collection's row gives.

CREATE OR REPLACE FUNCTION blobsql.text_model_parts(model bytea)
RETURNS TABLE (digest bytea, size integer)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    WITH RECURSIVE chain AS (
        SELECT part.digest, previous, octet_length(data) AS size, 0 AS from_last
        FROM blobsql.words_part part WHERE part.digest = model
        UNION ALL
        SELECT part.digest, part.previous, octet_length(data), from_last + 1
        FROM chain JOIN blobsql.words_part part ON part.digest = chain.previous
    )
    SELECT chain.digest, chain.size FROM chain ORDER BY from_last DESC
$$;
COMMENT ON FUNCTION blobsql.text_model_parts IS 'Internal: the parts of a text model, in order';

CREATE OR REPLACE FUNCTION blobsql.read_text_model_part(digest bytea) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT data FROM blobsql.words_part part WHERE part.digest = read_text_model_part.digest
$$;
COMMENT ON FUNCTION blobsql.read_text_model_part IS 'Internal: the bytes of a part of a text model';

CREATE OR REPLACE FUNCTION blobsql.lock_text_model_part(digest bytea) RETURNS boolean
LANGUAGE sql VOLATILE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT EXISTS (
        SELECT FROM blobsql.words_part part
        WHERE part.digest = lock_text_model_part.digest FOR KEY SHARE
    )
$$;
COMMENT ON FUNCTION blobsql.lock_text_model_part IS
    'Internal: keep a part of a text model from being deleted, and return whether it is stored';

CREATE OR REPLACE FUNCTION blobsql.delete_unused_text_models() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- One drop at a time. Of two at once, each would keep the model for the other's collection.
    PERFORM FROM blobsql.words_part WHERE previous IS NULL ORDER BY digest FOR NO KEY UPDATE;
    LOOP
        DELETE FROM blobsql.words_part WHERE digest IN (
            SELECT digest FROM blobsql.words_part part
            WHERE NOT EXISTS (SELECT FROM blobsql.collection WHERE words = part.digest)
                AND NOT EXISTS (SELECT FROM blobsql.words_part WHERE previous = part.digest)
            FOR UPDATE SKIP LOCKED  -- a locked part is for a collection that is being created
        );
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN foreign_key_violation THEN
    RETURN NULL;  -- used by a collection that is newer than this snapshot
END
$$;
COMMENT ON FUNCTION blobsql.delete_unused_text_models IS
    'Internal: delete the text models that no collection uses';

REVOKE EXECUTE ON FUNCTION blobsql.text_model_parts, blobsql.read_text_model_part,
    blobsql.lock_text_model_part, blobsql.delete_unused_text_models FROM PUBLIC;

DO $$
BEGIN
    -- Replacing a trigger would wait for every writer of its table.
    IF NOT EXISTS (
        SELECT FROM pg_trigger
        WHERE (tgrelid, tgname) = ('blobsql.collection'::regclass, 'delete_unused_text_models')
    ) THEN
        CREATE TRIGGER delete_unused_text_models AFTER DELETE OR TRUNCATE ON blobsql.collection
        EXECUTE FUNCTION blobsql.delete_unused_text_models();
    END IF;
END
$$;
