-- follow() and unfollow(), and the views that show how far the workers are.

-- The rights of the role that called a SECURITY DEFINER function. SET ROLE checks what it is given.
CREATE OR REPLACE FUNCTION blobsql.caller_has_role(role oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user)::name, role, 'USAGE') IS TRUE;
COMMENT ON FUNCTION blobsql.caller_has_role IS 'Internal: whether the session''s role has another''s rights';

CREATE OR REPLACE FUNCTION blobsql.table_obstacle(source regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        IF EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = source) THEN
            RETURN 'it is a Citus table';
        END IF;
    END IF;
    RETURN (
        SELECT CASE
            WHEN relkind NOT IN ('r', 'p') THEN 'it is not an ordinary table'
            WHEN relpersistence <> 'p' THEN 'it is temporary or unlogged'
            WHEN relispartition THEN format('it is a partition of %s', pg_partition_root(source))
            WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE source IN (inhrelid, inhparent))
                THEN 'it uses inheritance'
            WHEN EXISTS (
                SELECT FROM pg_partition_tree(source) JOIN pg_class part ON part.oid = relid
                WHERE part.relkind = 'f'
            ) THEN 'one of its partitions is a foreign table'
        END
        FROM pg_class WHERE oid = source
    );
END
$$;
COMMENT ON FUNCTION blobsql.table_obstacle IS 'Internal: why triggers would miss changes of a table, or NULL';

CREATE OR REPLACE FUNCTION blobsql.check_followable(source regclass, columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    one record;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'a database that is distributed over Citus can''t follow tables',
            DETAIL = 'It has no row-level security, so the collection could not keep to the table''s grants.',
            HINT = 'Run "blobsql ingest --from-sql SELECT --prune" when the table has changed.';
    ELSIF blobsql.table_obstacle(source) IS NOT NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('can''t follow %s: %s', source, blobsql.table_obstacle(source)),
            HINT = 'Follow a table that holds the rows, or run "blobsql ingest --from-sql SELECT --prune".';
    END IF;
    FOR one IN
        SELECT name, place, attnum, attnotnull, attgenerated, pg_type.oid::regtype AS type, typtype, typcategory
        FROM unnest(columns) WITH ORDINALITY given (name, place)
        LEFT JOIN pg_attribute ON (attrelid, attname) = (source, name) AND attnum > 0
        LEFT JOIN pg_type ON pg_type.oid = blobsql.base_type(atttypid)
        ORDER BY place
    LOOP
        IF one.attnum IS NULL THEN
            RAISE undefined_column USING
                MESSAGE = format('%s has no column %s', source, coalesce(to_json(one.name), 'null')),
                HINT = format('Its columns are %s.', (
                    SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
                    WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
                ));
        ELSIF one.attgenerated = 'v' THEN
            RAISE feature_not_supported USING
                MESSAGE = format('triggers can''t read the virtual column %I', one.name),
                HINT = 'Make it GENERATED ... STORED.';
        ELSIF one.place = 1 AND (one.typtype <> 'b' OR one.typcategory = 'A') THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('a key can''t be of type %s', one.type),
                HINT = 'Use a number, a text, a UUID, a date or a time.';
        ELSIF one.place = 1 AND NOT (
            one.attnotnull AND EXISTS (
                SELECT FROM pg_index
                WHERE indrelid = source AND indkey[0] = one.attnum AND indisvalid AND indpred IS NULL
                    -- A partitioned table's unique index must also hold the partition key.
                    AND (indisunique AND indnkeyatts = 1 OR pg_partition_root(source) IS NOT NULL)
            )
        ) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('the key %I must be NOT NULL, and have a unique index', one.name),
                HINT = 'Use the primary key. In a partitioned table, any index that starts with it will do.';
        ELSIF one.place = 2 AND one.type <> ALL('{bytea, text, varchar}'::regtype[]) THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('a picture can''t be of type %s', one.type),
                HINT = 'Use bytea, or text that holds a path or URL.';
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION blobsql.check_followable IS 'Internal: raise an error if a table can''t be followed';

CREATE OR REPLACE FUNCTION blobsql.stop_following(collection text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    followed blobsql.followed_table;
BEGIN
    SELECT * INTO followed FROM blobsql.followed_table f
    WHERE f.collection = stop_following.collection FOR UPDATE;
    IF FOUND AND NOT (
        blobsql.caller_has_role(to_regrole(quote_ident(followed.followed_by)))
        OR EXISTS (
            SELECT FROM pg_class
            WHERE oid IN (followed.source, 'blobsql.image'::regclass) AND blobsql.caller_has_role(relowner)
        )
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('collection %s belongs to a table that you don''t own', to_json(collection));
    END IF;
    UPDATE blobsql.followed_table f SET active = false WHERE f.collection = stop_following.collection;
    DELETE FROM blobsql.followed_batch b WHERE b.collection = stop_following.collection;
    DELETE FROM blobsql.followed_row r WHERE r.collection = stop_following.collection;
    DELETE FROM blobsql.followed_table f WHERE f.collection = stop_following.collection
        AND NOT EXISTS (SELECT FROM blobsql.collection WHERE name = f.collection);
    RETURN followed.active IS TRUE;
END
$$;
COMMENT ON FUNCTION blobsql.stop_following IS 'Internal: the part of unfollow() that needs the owner''s rights';
REVOKE EXECUTE ON FUNCTION blobsql.stop_following FROM PUBLIC;

-- With `uninterrupted`, the collection has followed these same columns until now, so its images stay
-- searchable while they are checked. Returns the number of rows that were queued.
CREATE OR REPLACE FUNCTION blobsql.start_following(
    collection text, source regclass, columns text[], recipe text, uninterrupted boolean
) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET client_min_messages = warning {key_settings}
AS $$
DECLARE
    was_followed boolean := EXISTS (
        SELECT FROM blobsql.followed_table f WHERE f.collection = start_following.collection
    );
    sql record;
    keys text[];
    stored_keys text[];
    strays text[];
BEGIN
    IF NOT blobsql.caller_has_role((SELECT relowner FROM pg_class WHERE oid = source)) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', source);
    ELSIF blobsql.has_user_policies() AND NOT blobsql.caller_has_role(to_regrole(quote_ident(current_user))) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'blobsql.image has row-level policies, so only its owner may follow a table';
    END IF;
    PERFORM blobsql.stop_following(collection);
    INSERT INTO blobsql.followed_table
    SELECT collection, source, recipe, columns, coalesce(nullif(current_setting('role'), 'none'), session_user),
        true, partitions, versions
    FROM blobsql.partitions_of(collection, source)
    ON CONFLICT ON CONSTRAINT followed_table_pkey DO UPDATE
    SET (source, recipe, columns, followed_by, active, partitions, partition_versions) = (
        excluded.source, excluded.recipe, excluded.columns, excluded.followed_by, true,
        excluded.partitions, excluded.partition_versions
    );
    IF blobsql.exposed_to(collection) <> '{}' THEN
        RAISE insufficient_privilege USING
            MESSAGE = format(
                'role %I can''t read all of %s, but would see all of its collection',
                (blobsql.exposed_to(collection))[1], source
            ),
            DETAIL = 'No policy can hide images from the owner of blobsql''s tables, or from a role with BYPASSRLS.',
            HINT = 'Let that role read every row of the table.';
    ELSIF (SELECT relrowsecurity FROM pg_class WHERE oid = source) AND NOT blobsql.has_unique_key(collection) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has row-level security, so its key must be unique at all times', source),
            DETAIL = 'Otherwise a role could see another''s image, by inserting a row with the same key.',
            HINT = 'Give the key alone a unique index that is not deferrable.';
    END IF;

    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = 'blobsql.forget_table'::regproc) THEN
        CREATE TRIGGER forget_table AFTER DELETE ON blobsql.collection
        FOR EACH ROW EXECUTE FUNCTION blobsql.forget_table();
    END IF;
    IF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = 'blobsql.image'::regclass) THEN
        DROP POLICY IF EXISTS follow_open ON blobsql.image;
        CREATE POLICY follow_open ON blobsql.image USING ((SELECT NOT blobsql.has_user_policies()));
        ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;
    END IF;

    sql := blobsql.row_expressions(collection);
    EXECUTE format('SELECT ARRAY(SELECT %s FROM %s r WHERE %s IS NOT NULL)', sql.key, sql.source, sql.picture)
    INTO keys;
    stored_keys := ARRAY(SELECT key FROM blobsql.source s WHERE s.collection = start_following.collection);
    strays := ARRAY(SELECT unnest(stored_keys) EXCEPT SELECT unnest(keys));
    IF strays <> '{}' AND NOT was_followed THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('collection %s has images that are not rows of %s', to_json(collection), source),
            DETAIL = format('Following would remove them. Their keys include %s.', to_json(strays[:3])),
            HINT = 'Remove them first, or name another collection.';
    END IF;
    PERFORM blobsql.split_sources(blobsql.lock_images(ARRAY(
        SELECT id FROM blobsql.image WHERE image.collection = start_following.collection AND shared
    )), NULL);
    PERFORM blobsql.queue_rows(collection, stored_keys);
    PERFORM blobsql.set_retired(collection, CASE WHEN uninterrupted THEN strays ELSE stored_keys END, true);
    PERFORM blobsql.queue_batch(collection, ARRAY(SELECT unnest(keys) EXCEPT SELECT unnest(stored_keys)));
    RETURN cardinality(keys);
END
$$;
COMMENT ON FUNCTION blobsql.start_following IS 'Internal: the part of follow() that needs the owner''s rights';
REVOKE EXECUTE ON FUNCTION blobsql.start_following FROM PUBLIC;

CREATE OR REPLACE FUNCTION blobsql.follow(
    "table" regclass, key text, picture text,
    collection text DEFAULT NULL, recipe text DEFAULT NULL, meta text[] DEFAULT '{}'
) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    columns text[] := ARRAY[key, picture] || meta;
    recipes text[] := ARRAY[{recipes}];
    stored_recipe text;
    followed record;
    waiting bigint;
BEGIN
    PERFORM blobsql.check_followable("table", columns);
    collection := coalesce(collection, (SELECT relname FROM pg_class WHERE oid = "table"));
    IF collection !~ '^[^[:cntrl:]\\]{1,100}$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s can''t name a collection', to_json(collection)),
            HINT = 'Use 1 to 100 printable characters, and no backslash.';
    END IF;

    SELECT c.recipe ->> 'name' INTO stored_recipe FROM blobsql.named_collection(collection) c;
    recipe := coalesce(recipe, stored_recipe, 'objects');
    IF recipe <> ALL(recipes) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown recipe %s', to_json(recipe)),
            HINT = format('Use one of %s.', array_to_string(recipes, ', '));
    ELSIF recipe <> stored_recipe THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('collection %s uses the recipe %s, not %s', to_json(collection), stored_recipe, recipe),
            HINT = 'Name another collection, or drop this one first.';
    END IF;

    SELECT f.source, blobsql.followed_columns(f.collection)::text[] AS columns,
        blobsql.following_problem(f.collection) AS problem
    INTO followed
    FROM blobsql.followed_table f WHERE f.collection = follow.collection;
    IF followed.columns IS NOT NULL AND followed.source <> "table" THEN
        RAISE duplicate_object USING
            MESSAGE = format('collection %s already follows %s', to_json(collection), followed.source),
            HINT = 'Name another collection, or call blobsql.unfollow() first.';
    END IF;
    PERFORM blobsql.drop_triggers(collection);
    PERFORM blobsql.stop_following(collection);
    PERFORM blobsql.create_triggers(collection, "table", columns);
    waiting := blobsql.start_following(
        collection, "table", columns, recipe, (followed.columns = columns) IS TRUE AND followed.problem IS NULL
    );
    RETURN format(
        'Collection %s follows %s. Rows waiting: %s. In a shell, start "blobsql worker%s".',
        to_json(collection), "table", waiting,
        CASE WHEN NOT (blobsql.row_expressions(collection)).is_bytea THEN ' --root FOLDER_OR_URL' END
    );
END
$$;
COMMENT ON FUNCTION blobsql.follow IS
    'Keep a collection equal to a table. "blobsql worker" then describes the rows'' pictures';

CREATE OR REPLACE FUNCTION blobsql.unfollow(collection text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM blobsql.drop_triggers(collection);  -- first, since it waits for the table's writers
    IF NOT blobsql.stop_following(collection) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('collection %s follows no table', to_json(collection)),
            HINT = 'The view blobsql.following lists those that do.';
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.unfollow IS 'Stop following a table. The collection stays as it is';

CREATE OR REPLACE FUNCTION blobsql.forget_table() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF blobsql.is_followed(OLD.name) THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('collection %s follows a table', to_json(OLD.name)),
            HINT = 'Call blobsql.unfollow() first.';
    END IF;
    DELETE FROM blobsql.followed_table WHERE collection = OLD.name;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.forget_table IS 'Internal: forget the table that a dropped collection followed';
REVOKE EXECUTE ON FUNCTION blobsql.forget_table FROM PUBLIC;

CREATE OR REPLACE FUNCTION blobsql.following_problem(collection text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = source) THEN 'the table was dropped'
            WHEN blobsql.followed_columns(f.collection) IS NULL THEN 'a followed column or a trigger was dropped'
            WHEN EXISTS (
                SELECT FROM pg_trigger
                WHERE starts_with(tgname, blobsql.trigger_prefix(f.collection)) AND tgenabled = 'D'
            ) THEN 'its triggers are disabled'
            WHEN (SELECT relrowsecurity FROM pg_class WHERE oid = source) AND NOT blobsql.has_unique_key(f.collection)
                THEN 'its key is not unique at all times, so roles under its policies see no images'
            ELSE blobsql.table_obstacle(source)
        END
        FROM blobsql.followed_table f WHERE f.collection = following_problem.collection
    );
END
$$;
COMMENT ON FUNCTION blobsql.following_problem IS 'Internal: why a collection no longer keeps up, or NULL';

CREATE OR REPLACE VIEW blobsql.following WITH (security_invoker) AS
SELECT
    collection,
    source,
    queued.rows + batched.rows AS waiting,
    (SELECT count(*) FROM blobsql.followed_row WHERE collection = f.collection AND error IS NOT NULL) AS failed,
    date_trunc('second', clock_timestamp() - least(queued.since, batched.since)) AS oldest_wait,
    (  -- each worker holds a shared advisory lock for each collection that it serves
        SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
        WHERE (datname, locktype, classid, objid, objsubid)
            = (current_database(), 'advisory', {serving_lock}, hashtext(collection)::oid, 2)
    ) AS workers,
    worker_seen,
    blobsql.following_problem(collection) AS problem
FROM blobsql.followed_table f,
LATERAL (
    SELECT count(*), min(queued_at) FROM blobsql.followed_row
    WHERE collection = f.collection AND queued_at IS NOT NULL AND error IS NULL
) queued (rows, since),
LATERAL (
    SELECT coalesce(sum(size), 0), min(queued_at) FROM blobsql.followed_batch WHERE collection = f.collection
) batched (rows, since)
WHERE active AND collection <> ALL((SELECT blobsql.limited_collections())::text[]);
COMMENT ON VIEW blobsql.following IS 'Each followed table that you can read in full, and its backlog';
COMMENT ON COLUMN blobsql.following.workers IS 'How many are running. Start one with "blobsql worker"';
COMMENT ON COLUMN blobsql.following.problem IS 'Why changes are being missed. Call follow() again to mend it';

CREATE OR REPLACE VIEW blobsql.failed_rows WITH (security_invoker) AS
SELECT collection, key, error AS reason, attempts, retry_at FROM blobsql.followed_row WHERE error IS NOT NULL;
COMMENT ON VIEW blobsql.failed_rows IS 'The rows of followed tables whose pictures could not be described';
COMMENT ON COLUMN blobsql.failed_rows.retry_at IS 'NULL if it waits for the row to change';
