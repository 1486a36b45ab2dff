-- What a followed table's columns are, and who may see its collection.
--
-- A role sees all of the collection if it can read those columns in every row. Under the table's
-- own policies, it sees the images of the rows that it can read. Otherwise it sees nothing.
-- 5-policies.sql enforces this with the policy follow_tables.

COMMENT ON TABLE blobsql.followed_table IS 'Internal: see the view following';
-- Policies read these columns, which tell no more than pg_trigger does.
GRANT SELECT (collection, source, columns, active) ON blobsql.followed_table TO PUBLIC;

CREATE OR REPLACE FUNCTION blobsql.key_text(key anyelement) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp {key_settings}
AS $$SELECT key::text$$;
COMMENT ON FUNCTION blobsql.key_text IS
    'A row''s key as a followed collection stores it: key::text, with ISO dates and times in UTC';

CREATE OR REPLACE FUNCTION blobsql.is_followed(collection text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM blobsql.followed_table f WHERE f.collection = is_followed.collection AND active
    );
END
$$;
COMMENT ON FUNCTION blobsql.is_followed IS 'Internal: whether a collection follows a table';

CREATE OR REPLACE FUNCTION blobsql.trigger_prefix(collection text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN 'blobsql_' || left(encode(sha256(convert_to(collection, 'UTF8')), 'hex'), 12) || '_';
COMMENT ON FUNCTION blobsql.trigger_prefix IS 'Internal: how the names of a collection''s triggers begin';

CREATE OR REPLACE FUNCTION blobsql.base_type(type regtype) RETURNS regtype
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (
        SELECT CASE typtype WHEN 'd' THEN blobsql.base_type(typbasetype) ELSE type END
        FROM pg_type WHERE oid = type
    );
END
$$;
COMMENT ON FUNCTION blobsql.base_type IS 'Internal: the type that a domain is built on';

-- Column numbers change in a restore, and names in a rename. PostgreSQL keeps the column list of the
-- trigger for UPDATE right through both, so that list is the record of which columns are followed.
CREATE OR REPLACE FUNCTION blobsql.followed_columns(collection text) RETURNS name[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (
        SELECT array_agg(attname ORDER BY place)
        FROM blobsql.followed_table f
        JOIN pg_trigger
            ON (tgrelid, tgname) = (f.source, (blobsql.trigger_prefix(f.collection) || 'update')::name)
        CROSS JOIN unnest(f.columns) WITH ORDINALITY given (name, place)
        JOIN pg_attribute ON attrelid = f.source AND attnum = tgattr[  -- where each is listed once, from 0
            (SELECT count(DISTINCT x) - 1 FROM unnest(f.columns[:array_position(f.columns, name)]) x)
        ]
        WHERE f.collection = followed_columns.collection AND f.active
        HAVING count(*) = max(cardinality(f.columns))
    );
END
$$;
COMMENT ON FUNCTION blobsql.followed_columns IS
    'Internal: the present names of the key, picture and metadata columns. NULL if one is gone';

-- SQL expressions on a row that is called `alias`. They are run with the rights of blobsql's owner
-- and of workers, so they must not reach a cast or an operator that an ordinary role can define.
CREATE OR REPLACE FUNCTION blobsql.row_expressions(
    collection text, alias text DEFAULT 'r',
    OUT source regclass, OUT key text, OUT key_equals text, OUT picture text, OUT is_bytea boolean,
    OUT stamp text, OUT meta text
)
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    names name[] := blobsql.followed_columns(collection);
    fields text[];
    one record;
BEGIN
    SELECT f.source, f.columns INTO source, fields
    FROM blobsql.followed_table f WHERE f.collection = row_expressions.collection;
    meta := '''{}''::jsonb';
    FOR one IN
        SELECT place, format('%s.%I', alias, name) AS value, pg_type.oid AS type, typtype, typcategory,
            typnamespace::regnamespace AS schema
        FROM unnest(names) WITH ORDINALITY given (name, place)
        JOIN pg_attribute ON (attrelid, attname) = (source, name)
        JOIN pg_type ON pg_type.oid = blobsql.base_type(atttypid)
        ORDER BY place
    LOOP
        IF one.place = 1 AND one.typtype = 'b' AND one.typcategory <> 'A' THEN
            key := format('%s::text COLLATE "C"', one.value);
            key_equals := format('%s OPERATOR(%s.=)', one.value, one.schema);
        ELSIF one.place = 2 AND one.type = ANY('{bytea, text, varchar}'::regtype[]) THEN
            is_bytea := one.type = 'bytea'::regtype;
            picture := one.value || CASE WHEN is_bytea THEN '::bytea' ELSE '::text COLLATE "C"' END;
            stamp := format(
                '(''x'' || encode(sha256(%s), ''hex''))::bit(64)::bigint',
                CASE WHEN is_bytea THEN picture ELSE format('convert_to(%s, getdatabaseencoding())', picture) END
            );
        ELSIF one.place > 2 THEN
            meta := meta || format(
                ' || jsonb_build_object(%L, %s)', fields[one.place],
                CASE WHEN one.schema = 'pg_catalog'::regnamespace THEN one.value
                    ELSE format('CASE WHEN num_nulls(%1$s) = 0 THEN concat(%1$s) END', one.value) END
            );
        END IF;
    END LOOP;
    IF key IS NULL OR picture IS NULL THEN
        source := NULL;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.row_expressions IS
    'Internal: SQL that reads a followed row. The source is NULL if the table can''t be followed';

CREATE OR REPLACE FUNCTION blobsql.may_read_source(reader name, collection text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM blobsql.followed_table f JOIN pg_class ON pg_class.oid = f.source
        WHERE f.collection = may_read_source.collection
            AND has_schema_privilege(reader, relnamespace, 'USAGE')
            AND CASE WHEN has_table_privilege(reader, f.source, 'SELECT') THEN true ELSE (
                SELECT bool_and(has_column_privilege(reader, f.source, name, 'SELECT'))
                FROM unnest(blobsql.followed_columns(f.collection)) name
            ) END
    );
END
$$;
COMMENT ON FUNCTION blobsql.may_read_source IS
    'Internal: whether a role has the grants to read the columns that a collection follows';

CREATE OR REPLACE FUNCTION blobsql.limited_collections() RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN ARRAY(
        SELECT collection FROM blobsql.followed_table
        WHERE row_security_active('blobsql.image'::regclass)
            AND (row_security_active(source) OR NOT blobsql.may_read_source(current_user, collection))
    );
END
$$;
COMMENT ON FUNCTION blobsql.limited_collections IS
    'Internal: the collections whose tables you can read only in part, or not at all';

-- Policies reach an image through its key. If two rows could share one, even until a deferred check,
-- a role could see another's image by inserting a row with that key.
CREATE OR REPLACE FUNCTION blobsql.has_unique_key(collection text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM blobsql.followed_table f
        JOIN pg_index ON indrelid = f.source
        JOIN pg_attribute ON (attrelid, attnum) = (f.source, indkey[0])
        WHERE f.collection = has_unique_key.collection
            AND attname = (blobsql.followed_columns(has_unique_key.collection))[1]
            AND indisunique AND indimmediate AND indisvalid AND indnkeyatts = 1 AND indpred IS NULL
    );
END
$$;
COMMENT ON FUNCTION blobsql.has_unique_key IS 'Internal: whether a followed table''s key is unique at all times';

CREATE OR REPLACE FUNCTION blobsql.filtered_collections() RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN ARRAY(
        SELECT collection FROM blobsql.followed_table
        WHERE row_security_active(source) AND blobsql.may_read_source(current_user, collection)
            AND blobsql.has_unique_key(collection) AND (blobsql.row_expressions(collection)).source IS NOT NULL
    );
END
$$;
COMMENT ON FUNCTION blobsql.filtered_collections IS
    'Internal: the collections whose tables you read through their row-level policies';

CREATE OR REPLACE FUNCTION blobsql.filtered_rows() RETURNS TABLE (collection text, key text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp {key_settings}
AS $$
DECLARE
    sql record;
BEGIN
    FOREACH collection IN ARRAY blobsql.filtered_collections() LOOP
        sql := blobsql.row_expressions(collection);
        RETURN QUERY EXECUTE format('SELECT $1, %s FROM %s r', sql.key, sql.source) USING collection;
    END LOOP;
END
$$;
COMMENT ON FUNCTION blobsql.filtered_rows IS 'Internal: the keys that you can read in filtered_collections()';

-- follow() turns row-level security on for `image`. If it was off, follow() also adds the policy
-- follow_open, which lets every row pass for as long as the user has no policy there.
CREATE OR REPLACE FUNCTION blobsql.has_user_policies() RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class WHERE oid = 'blobsql.image'::regclass AND relrowsecurity) AND (
        SELECT array_agg(polname) IS DISTINCT FROM '{follow_open}' FROM pg_policy
        WHERE polrelid = 'blobsql.image'::regclass AND polname NOT IN ('follow_shared', 'follow_tables')
    );
END
$$;
COMMENT ON FUNCTION blobsql.has_user_policies IS 'Internal: whether a user has restricted the table image';

CREATE OR REPLACE FUNCTION blobsql.user_policies_apply() RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$SELECT row_security_active('blobsql.image'::regclass) AND blobsql.has_user_policies()$$;
COMMENT ON FUNCTION blobsql.user_policies_apply IS 'Internal: whether a user''s policies on image apply to you';

CREATE OR REPLACE FUNCTION blobsql.is_restricted(collection text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT row_security_active('blobsql.image'::regclass) THEN
        RETURN false;
    END IF;
    RETURN blobsql.has_user_policies() OR collection = ANY(blobsql.limited_collections());
END
$$;
COMMENT ON FUNCTION blobsql.is_restricted IS 'Internal: whether a policy may hide a collection''s images from you';

-- No policy binds blobsql's owner, or a role with BYPASSRLS.
CREATE OR REPLACE FUNCTION blobsql.exposed_to(collection text) RETURNS name[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN ARRAY(
        SELECT rolname
        FROM blobsql.followed_table f
        JOIN pg_class source ON source.oid = f.source
        JOIN pg_class image ON image.oid = 'blobsql.image'::regclass
        JOIN pg_roles role ON NOT rolsuper AND has_table_privilege(role.oid, image.oid, 'SELECT')
            AND (rolbypassrls OR pg_has_role(role.oid, image.relowner, 'USAGE'))
        WHERE f.collection = exposed_to.collection AND (
            NOT blobsql.may_read_source(rolname, f.collection)
            OR source.relrowsecurity AND NOT rolbypassrls
                AND (source.relforcerowsecurity OR NOT pg_has_role(role.oid, source.relowner, 'USAGE'))
        )
        ORDER BY 1
    );
END
$$;
COMMENT ON FUNCTION blobsql.exposed_to IS
    'Internal: the roles that see all of a collection, though they can''t read all of its table';
