-- The images that meet the language's conditions, taken(...) and named(...).
-- Searches and compiled SQL both call these. They are PL/pgSQL so that Citus can plan them.

CREATE OR REPLACE FUNCTION blobsql.images_taken(collection text, period text) RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    first text := split_part(period, '..', 1);
    last text := split_part(period, '..', -1);
BEGIN
    -- `taken` begins with the date by the camera's own clock, so dates can be compared as text.
    RETURN ARRAY(
        SELECT id FROM blobsql.images
        WHERE images.collection = images_taken.collection
            AND meta ->> 'taken' COLLATE "C" >= first
            AND left(meta ->> 'taken', length(last)) COLLATE "C" <= last
            AND meta ->> 'taken' ~ '^[0-9]{4}(-|$)'
        ORDER BY id
    );
END
$$;
COMMENT ON FUNCTION blobsql.images_taken IS
    'The ids of the images taken in a period, such as 2021-08 or 2019..2021';

CREATE OR REPLACE FUNCTION blobsql.unaccented(name text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN CASE WHEN octet_length(name) = length(name) OR getdatabaseencoding() <> 'UTF8'
    THEN blobsql.fold(name)
    ELSE normalize(regexp_replace(normalize(blobsql.fold(name), NFD), E'[\\u0300-\\u036f]', '', 'g'))
END;
COMMENT ON FUNCTION blobsql.unaccented IS 'Internal: as fold(), and without accents';

-- Text in ASCII needs only lower case, which is many times quicker than fold().
CREATE OR REPLACE FUNCTION blobsql.has_letters(name text, letters text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN strpos(CASE WHEN octet_length(name) = length(name)
    THEN lower(name COLLATE "default") ELSE blobsql.unaccented(name)
END, letters) > 0;
COMMENT ON FUNCTION blobsql.has_letters IS
    'Internal: whether a text has a run of unaccented letters and digits';

CREATE OR REPLACE FUNCTION blobsql.images_named(collection text, words text) RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    ids bigint[];
    having_word bigint[];
    word text;
    wanted_field text;
    wanted_value text;
    letters text;
BEGIN
    FOR word IN  -- double quotes keep words together
        SELECT DISTINCT blobsql.unaccented(replace(typed[1], '"', ''))
        FROM regexp_matches(
            regexp_replace(words, E'[\\u201c\\u201d]', '"', 'g'), '(?:"[^"]*"?|[^[:space:]"])+', 'g'
        ) typed
    LOOP
        wanted_field := split_part(word, '=', 1);
        wanted_value := substring(word FROM '=(.+)');
        -- Neither folding nor JSON's escapes change letters and digits, so their longest run rules
        -- most text out before it is folded or taken apart.
        SELECT run INTO letters
        FROM regexp_split_to_table(coalesce(wanted_value, wanted_field), '[^[:alnum:]]+') run
        ORDER BY length(run) DESC LIMIT 1;

        having_word := ARRAY(
            SELECT image_id
            FROM blobsql.source, LATERAL (VALUES (key), (nullif(path, key))) its (name)
            WHERE source.collection = images_named.collection
                AND CASE WHEN blobsql.has_letters(its.name, letters)
                    THEN strpos(blobsql.unaccented(its.name), word) > 0 END
        ) || ARRAY(
            SELECT id FROM blobsql.images,  -- a join, since Citus can't plan these in an EXISTS
                jsonb_each(meta) AS field, jsonb_path_query(field.value, 'strict $.**') part
            WHERE images.collection = images_named.collection
                AND blobsql.has_letters(meta::text, letters)
                AND blobsql.has_letters(field.value::text, letters)
                AND jsonb_typeof(part) NOT IN ('object', 'array')
                AND (
                    strpos(blobsql.unaccented(part #>> '{}'), word) > 0
                    OR blobsql.unaccented(field.key) = wanted_field
                    AND blobsql.unaccented(part #>> '{}') = wanted_value
                )
        );
        ids := ARRAY(SELECT unnest(having_word) INTERSECT SELECT unnest(coalesce(ids, having_word)));
        EXIT WHEN ids = '{}';
    END LOOP;

    IF ids IS NULL THEN  -- there was no word
        ids := ARRAY(SELECT id FROM blobsql.images WHERE images.collection = images_named.collection);
    END IF;
    RETURN ARRAY(SELECT unnest(ids) ORDER BY 1);
END
$$;
COMMENT ON FUNCTION blobsql.images_named IS
    'The ids of the images that have every word in a key, a path or a value of their metadata';

CREATE OR REPLACE FUNCTION blobsql.phrase(text text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN '''' || replace(btrim(regexp_replace(text, '[[:space:]]+', ' ', 'g')), '''', '''''') || '''';
COMMENT ON FUNCTION blobsql.phrase IS 'Any text, quoted as one phrase of the query language';
