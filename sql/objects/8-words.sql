-- No role may list `words_part`. A model is read by its digest, which its collection's row gives.

CREATE OR REPLACE FUNCTION blobsql.read_words(digest bytea, size integer)
RETURNS TABLE (previous bytea, data bytea)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT part.previous, substr(part.data, 1, read_words.size)
    FROM blobsql.words_part part WHERE part.digest = read_words.digest
$$;
COMMENT ON FUNCTION blobsql.read_words IS 'Internal: so many bytes of a part of a text model';

CREATE OR REPLACE FUNCTION blobsql.hold_words(digest bytea) RETURNS boolean
LANGUAGE sql VOLATILE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT EXISTS (
        SELECT FROM blobsql.words_part part WHERE part.digest = hold_words.digest FOR KEY SHARE
    )
$$;
COMMENT ON FUNCTION blobsql.hold_words IS
    'Internal: whether a part of a text model is stored; if so, it stays until this commits';

CREATE OR REPLACE FUNCTION blobsql.free_words() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- Drops take turns, or each of two would leave the model for the other's collection.
    PERFORM FROM blobsql.words_part WHERE previous IS NULL ORDER BY digest FOR NO KEY UPDATE;
    LOOP
        DELETE FROM blobsql.words_part WHERE digest IN (
            SELECT digest FROM blobsql.words_part part
            WHERE NOT EXISTS (SELECT FROM blobsql.collection WHERE words = part.digest)
                AND NOT EXISTS (SELECT FROM blobsql.words_part WHERE previous = part.digest)
            FOR UPDATE SKIP LOCKED  -- held for a collection that is being created
        );
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN foreign_key_violation THEN
    RETURN NULL;  -- used by a collection that is newer than this snapshot
END
$$;
COMMENT ON FUNCTION blobsql.free_words IS 'Internal: delete the text models of no collection';

REVOKE EXECUTE ON FUNCTION blobsql.read_words, blobsql.hold_words, blobsql.free_words FROM PUBLIC;

DO $$
BEGIN
    -- Replacing a trigger would wait for every writer of its table.
    IF NOT EXISTS (
        SELECT FROM pg_trigger WHERE (tgrelid, tgname) = ('blobsql.collection'::regclass, 'free_words')
    ) THEN
        CREATE TRIGGER free_words AFTER DELETE OR TRUNCATE ON blobsql.collection
        EXECUTE FUNCTION blobsql.free_words();
    END IF;
END
$$;
