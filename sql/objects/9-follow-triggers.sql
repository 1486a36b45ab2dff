-- The triggers on a followed table. Each name is the collection's prefix, and one of these:
--
--   insert, delete          for each statement, which keeps COPY and large deletions fast
--   insert_row, delete_row  for each row, where those don't fire: under logical replication, and in
--                           a partition that is new. Rows of partitions are always deleted by row
--   update                  when a statement changes a followed column
--   update_any              in place of that, if a BEFORE trigger might change such a column
--   move                    after an UPDATE of a partitioned table, for keys that changed partition
--   truncate

CREATE OR REPLACE FUNCTION blobsql.table_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
SET client_min_messages = warning  -- or debug_print_plan would show keys to a role that may not read them
{key_settings}
AS $$
DECLARE
    collection text := TG_ARGV[0];
    sql record := blobsql.row_expressions(collection, CASE TG_LEVEL WHEN 'ROW' THEN '($1)' ELSE 'r' END);
    new_sql record;
    change record;
    keys text[];
BEGIN
    -- Any writer can create a trigger that calls this, and a detached partition keeps some of its own.
    IF (sql.source IN (TG_RELID, pg_partition_root(TG_RELID))) IS NOT TRUE THEN
        IF NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (TG_RELID, TG_NAME)) THEN
            RAISE serialization_failure USING
                MESSAGE = format('blobsql began to follow %s after this transaction began', TG_RELID::regclass);
        END IF;

    ELSIF TG_OP = 'TRUNCATE' AND TG_RELID = sql.source THEN
        DELETE FROM blobsql.followed_batch b WHERE b.collection = TG_ARGV[0];
        PERFORM blobsql.invalidate_rows(
            collection, ARRAY(SELECT key FROM blobsql.followed_row r WHERE r.collection = TG_ARGV[0])
        );
        -- TRUNCATE also takes the rows that this transaction's snapshot can't see. A version that
        -- the table doesn't have makes the next sync_table() look for them.
        UPDATE blobsql.followed_table f SET partition_versions = partition_versions || '{truncated}'
        WHERE f.collection = TG_ARGV[0] AND current_setting('transaction_isolation') <> 'read committed';
    ELSIF TG_OP = 'TRUNCATE' THEN
        PERFORM blobsql.invalidate_missing_rows(collection);

    ELSIF TG_OP <> 'UPDATE' THEN
        EXECUTE format(
            'SELECT ARRAY(SELECT %s %s WHERE %s IS NOT NULL)',
            sql.key, CASE TG_LEVEL WHEN 'STATEMENT' THEN 'FROM changed r' END, sql.picture
        ) INTO keys USING CASE TG_OP WHEN 'INSERT' THEN NEW ELSE OLD END;
        IF TG_OP = 'INSERT' THEN
            PERFORM blobsql.queue_batch(collection, keys);
        ELSIF keys <> '{}' THEN
            PERFORM blobsql.invalidate_rows(collection, keys);
        END IF;

    ELSIF TG_LEVEL = 'STATEMENT' THEN
        -- The two transition tables list the rows in the same order.
        FOR change IN EXECUTE format(
            $query$
            SELECT %1$s AS old_key, new_key, %2$s AS stamp
            FROM (SELECT row_number() OVER () AS "blobsql place", * FROM old_rows) r
            JOIN (SELECT row_number() OVER (), %1$s FROM new_rows r) new ("blobsql place", "blobsql key")
                USING ("blobsql place"), LATERAL (SELECT "blobsql key") renamed (new_key)
            WHERE %1$s <> renamed.new_key
            $query$, sql.key, sql.stamp
        ) LOOP
            PERFORM blobsql.change_key(collection, change.old_key, change.new_key, change.stamp, true);
        END LOOP;

    ELSE
        new_sql := blobsql.row_expressions(collection, '($2)');
        EXECUTE format(
            'SELECT %1$s AS old_key, %2$s AS new_key, CASE WHEN %1$s <> %2$s THEN %3$s END AS stamp, '
            '%4$s IS DISTINCT FROM %5$s AS new_picture, %6$s AS meta',
            sql.key, new_sql.key, sql.stamp, sql.picture, new_sql.picture, new_sql.meta
        ) INTO change USING OLD, NEW;
        IF change.old_key <> change.new_key THEN
            PERFORM blobsql.change_key(collection, change.old_key, change.new_key, change.stamp, false);
        END IF;
        IF change.new_picture THEN
            PERFORM blobsql.invalidate_rows(collection, ARRAY[change.new_key]);
        ELSE  -- only lock it: a worker that is describing the picture reads the metadata last
            INSERT INTO blobsql.followed_row AS r (collection, key, bulk)
            VALUES (TG_ARGV[0], change.new_key, false)
            ON CONFLICT ON CONSTRAINT followed_row_pkey DO UPDATE SET bulk = r.bulk;
        END IF;
        PERFORM blobsql.set_row_meta(collection, change.new_key, change.meta);
    END IF;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.table_changed IS 'Internal: the trigger on a followed table';
REVOKE EXECUTE ON FUNCTION blobsql.table_changed FROM PUBLIC;

-- IMMUTABLE, so that a trigger's WHEN clause evaluates it once in a statement. No plan keeps it longer.
CREATE OR REPLACE FUNCTION blobsql.has_before_trigger(source regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_trigger
        WHERE tgrelid = ANY(ARRAY(SELECT relid::oid FROM pg_partition_tree(source)) || source::oid)
            AND tgtype & 19 = 19  -- BEFORE UPDATE, FOR EACH ROW
    );
END
$$;
COMMENT ON FUNCTION blobsql.has_before_trigger IS
    'Internal: whether an UPDATE of a table can change columns that it doesn''t name';

CREATE OR REPLACE FUNCTION blobsql.create_trigger(
    collection text, relation regclass, name text, event text, clauses text, fires text DEFAULT ''
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    trigger_name text := blobsql.trigger_prefix(collection) || name;
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION blobsql.table_changed(%L)',
        trigger_name, event, relation, clauses, collection
    );
    EXECUTE format('ALTER TABLE %s ENABLE %s TRIGGER %I', relation, fires, trigger_name);
END
$$;
COMMENT ON FUNCTION blobsql.create_trigger IS 'Internal: create one of a followed table''s triggers';

-- A partition inherits its parent's row triggers, but not those for statements.
CREATE OR REPLACE FUNCTION blobsql.create_statement_triggers(collection text, relation regclass)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM blobsql.create_trigger(collection, relation, 'truncate', 'TRUNCATE', '', 'ALWAYS');
    PERFORM blobsql.create_trigger(collection, relation, 'insert', 'INSERT', 'REFERENCING NEW TABLE changed');
    IF EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p') THEN
        PERFORM blobsql.create_trigger(
            collection, relation, 'move', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows'
        );
    ELSE
        EXECUTE format(
            'ALTER TABLE %s ENABLE REPLICA TRIGGER %I', relation, blobsql.trigger_prefix(collection) || 'insert_row'
        );
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.create_statement_triggers IS 'Internal: for a followed table, or a partition';

CREATE OR REPLACE FUNCTION blobsql.create_triggers(collection text, source regclass, columns text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    partitioned boolean := EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind = 'p');
    listed text;
    when_changed text;
BEGIN
    SELECT string_agg(name, ', ' ORDER BY place), format(
        'FOR EACH ROW WHEN (record_image_ne(ROW(%s), ROW(%s))',
        string_agg('OLD.' || name, ', ' ORDER BY place), string_agg('NEW.' || name, ', ' ORDER BY place)
    ) INTO listed, when_changed
    FROM (
        SELECT quote_ident(name) AS name, min(place) AS place
        FROM unnest(columns) WITH ORDINALITY given (name, place) GROUP BY 1
    ) once;
    PERFORM blobsql.create_trigger(collection, source, name, event, clauses, fires) FROM (VALUES
        ('insert_row', 'INSERT', 'FOR EACH ROW', 'ALWAYS'),
        ('delete_row', 'DELETE', 'FOR EACH ROW', CASE WHEN partitioned THEN 'ALWAYS' ELSE 'REPLICA' END),
        ('update', 'UPDATE OF ' || listed,
            when_changed || format(' AND NOT blobsql.has_before_trigger(%L))', source), 'ALWAYS'),
        ('update_any', 'UPDATE',
            when_changed || format(' AND blobsql.has_before_trigger(%L))', source), 'ALWAYS')
    ) triggers (name, event, clauses, fires);
    IF partitioned THEN
        PERFORM blobsql.create_statement_triggers(collection, relid) FROM pg_partition_tree(source);
    ELSE
        PERFORM blobsql.create_statement_triggers(collection, source);
        PERFORM blobsql.create_trigger(collection, source, 'delete', 'DELETE', 'REFERENCING OLD TABLE changed');
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.create_triggers IS 'Internal: create all of a followed table''s triggers';

CREATE OR REPLACE FUNCTION blobsql.drop_triggers(collection text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
        WHERE starts_with(tgname, blobsql.trigger_prefix(collection)) AND tgparentid = 0
            AND pg_has_role(relowner, 'USAGE')  -- any others are left, and do nothing
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION blobsql.drop_triggers IS 'Internal: drop a followed table''s triggers';

-- The rest is for the changes that fire no trigger on the table.

CREATE OR REPLACE FUNCTION blobsql.invalidate_missing_rows(collection text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off {key_settings}
AS $$
DECLARE
    sql record := blobsql.row_expressions(collection);
BEGIN
    EXECUTE format(
        'SELECT blobsql.invalidate_rows($1, ARRAY('
        'SELECT key FROM blobsql.followed_row WHERE collection = $1 EXCEPT SELECT %s FROM %s r))',
        sql.key, sql.source
    ) USING collection;
END
$$;
COMMENT ON FUNCTION blobsql.invalidate_missing_rows IS 'Internal: retire the images of rows that are gone';

-- A version changes when its partition is attached, truncated or rewritten.
CREATE OR REPLACE FUNCTION blobsql.partitions_of(
    collection text, source regclass, OUT partitions regclass[], OUT versions text[]
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    SELECT coalesce(array_agg(relid ORDER BY relid), '{}'),
        coalesce(array_agg(concat(pg_trigger.oid, '/', pg_relation_filenode(relid)) ORDER BY relid), '{}')
    INTO partitions, versions
    FROM pg_partition_tree(source)
    JOIN pg_trigger ON (tgrelid, tgname) = (relid, (blobsql.trigger_prefix(collection) || 'update')::name);
END
$$;
COMMENT ON FUNCTION blobsql.partitions_of IS 'Internal: a followed table''s partitions, with their versions';

-- Catch up with changed partitions, and with a dropped table or column. Workers call this every few
-- seconds, and so does an event trigger where the server has the extension. With `every_key`, also
-- compare the table's keys with the collection's.
CREATE OR REPLACE FUNCTION blobsql.sync_table(collection text, every_key boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET client_min_messages = warning SET enable_seqscan = on {key_settings}
AS $$
DECLARE
    sql record := blobsql.row_expressions(collection);
    known text[];
    present record;
    changed regclass[];
    relation regclass;
BEGIN
    SELECT partition_versions INTO known FROM blobsql.followed_table f
    WHERE f.collection = sync_table.collection AND active;
    IF NOT FOUND THEN
        RETURN;
    ELSIF sql.source IS NULL THEN
        PERFORM blobsql.set_retired(collection, ARRAY(
            SELECT key FROM blobsql.images WHERE images.collection = sync_table.collection
        ), true);
        RETURN;
    END IF;

    present := blobsql.partitions_of(collection, sql.source);
    IF every_key OR NOT known <@ present.versions THEN
        PERFORM blobsql.invalidate_missing_rows(collection);
    END IF;
    IF known <> present.versions THEN
        -- First, or creating triggers would make the event trigger call this function again.
        UPDATE blobsql.followed_table f SET (partitions, partition_versions) = (present.partitions, present.versions)
        WHERE f.collection = sync_table.collection;
        changed := ARRAY(
            SELECT name FROM unnest(present.partitions, present.versions) p (name, version)
            WHERE version <> ALL(known)
        );
        FOR relation IN
            SELECT oid FROM pg_class
            WHERE oid = ANY(changed) AND relkind <> 'f' AND pg_has_role(relowner, 'USAGE')
        LOOP
            PERFORM blobsql.create_statement_triggers(collection, relation);
        END LOOP;
        EXECUTE format(
            'SELECT blobsql.queue_batch($1, ARRAY(SELECT %s FROM %s r WHERE tableoid = ANY($2) AND %s IS NOT NULL))',
            sql.key, sql.source, sql.picture
        ) USING collection, changed;
    END IF;
    IF every_key THEN
        EXECUTE format(
            $query$
            SELECT blobsql.queue_batch($1, ARRAY(
                SELECT %s FROM %s r WHERE %s IS NOT NULL
                EXCEPT SELECT key FROM blobsql.images WHERE collection = $1
                EXCEPT SELECT unnest(keys) FROM blobsql.followed_batch WHERE collection = $1
                EXCEPT SELECT key FROM blobsql.followed_row
                    WHERE collection = $1 AND (queued_at IS NOT NULL OR error IS NOT NULL)
            ))
            $query$, sql.key, sql.source, sql.picture
        ) USING collection;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.sync_table IS 'Internal: catch up with the changes that fire no trigger';
REVOKE EXECUTE ON FUNCTION blobsql.sync_table FROM PUBLIC;
