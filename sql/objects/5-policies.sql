-- Users put their own policies on `image` alone. These make every other table follow it.
-- Policies rather than security-barrier views, which joins can't use indexes through.

CREATE OR REPLACE FUNCTION blobsql.has_per_image_policy() RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_class JOIN pg_policy ON polrelid = pg_class.oid
        WHERE pg_class.oid = 'blobsql.image'::regclass AND relrowsecurity
            AND polname <> 'follow_shared'
            AND (
                polqual::text LIKE '%:varattno 0 %'  -- a whole row, which no dependency records
                OR EXISTS (
                    SELECT FROM pg_depend
                    JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                    WHERE (classid, objid) = ('pg_policy'::regclass, pg_policy.oid)
                        AND refobjid = polrelid AND attname <> 'collection'
                )
            )
    );
END
$$;
COMMENT ON FUNCTION blobsql.has_per_image_policy IS
    'Internal: whether a policy can tell two images of one collection apart';

-- Locking a row applies the UPDATE policies as well as those for SELECT.
CREATE OR REPLACE FUNCTION blobsql.may_change(image_id bigint) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT row_security_active('blobsql.image'::regclass) THEN
        RETURN true;
    END IF;
    RETURN EXISTS (SELECT FROM blobsql.image WHERE id = image_id FOR KEY SHARE);
END
$$;
COMMENT ON FUNCTION blobsql.may_change IS 'Internal: whether the policies let you update an image';

-- An empty collection has no row for the policies to pass, so they are tried on its name alone.
-- That is exact unless they keep images apart. `command` is a letter of pg_policy.polcmd.
CREATE OR REPLACE FUNCTION blobsql.admits(collection text, command "char") RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    condition text;
    admitted boolean;
BEGIN
    SELECT format(
        '(%s) AND %s',
        coalesce(string_agg(test, ' OR ') FILTER (WHERE polpermissive), 'false'),
        coalesce(string_agg(test, ' AND ') FILTER (WHERE NOT polpermissive), 'true')
    ) INTO condition
    FROM pg_policy, pg_get_expr(
        coalesce(CASE command WHEN 'a' THEN polwithcheck END, polqual), polrelid
    ) test
    WHERE polrelid = 'blobsql.image'::regclass AND polname <> 'follow_shared'
        AND polcmd IN ('*', command)
        AND EXISTS (SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE'));
    EXECUTE format(
        'SELECT %s FROM jsonb_populate_record(NULL::blobsql.image, $1) image', condition
    ) INTO admitted USING jsonb_build_object('collection', collection);
    RETURN admitted IS TRUE;
END
$$;
COMMENT ON FUNCTION blobsql.admits IS 'Internal: whether the policies pass a collection''s name';

CREATE OR REPLACE FUNCTION blobsql.may_change_collection(name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT row_security_active('blobsql.image'::regclass) THEN
        RETURN true;
    ELSIF blobsql.has_per_image_policy() THEN
        RETURN EXISTS (SELECT FROM blobsql.image WHERE collection = name FOR KEY SHARE);
    END IF;
    RETURN blobsql.admits(name, 'w');
END
$$;
COMMENT ON FUNCTION blobsql.may_change_collection IS
    'Internal: whether the policies let you update a collection''s images, or some of them';

CREATE OR REPLACE FUNCTION blobsql.shows_collection(name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- A policy that reads `collection` would come back here without end.
    IF EXISTS (
        SELECT FROM pg_policy
        JOIN pg_depend ON (classid, objid) = ('pg_policy'::regclass, pg_policy.oid)
        WHERE polrelid = 'blobsql.image'::regclass AND refobjid = 'blobsql.collection'::regclass
    ) OR EXISTS (SELECT FROM blobsql.image WHERE collection = name) THEN
        RETURN true;
    ELSIF blobsql.has_per_image_policy() THEN
        RETURN false;
    END IF;
    RETURN blobsql.admits(name, 'r');
END
$$;
COMMENT ON FUNCTION blobsql.shows_collection IS 'Internal: whether a collection is listed for you';

-- Where tenants can share a collection, a newcomer must be able to use it before it has an image.
CREATE OR REPLACE FUNCTION blobsql.shared_collection(name text)
RETURNS TABLE (recipe json, frozen bytea, words bytea)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT c.recipe, c.frozen, c.words FROM blobsql.collection c
    WHERE c.name = shared_collection.name AND blobsql.has_per_image_policy()
$$;
COMMENT ON FUNCTION blobsql.shared_collection IS 'Internal: see named_collection';
REVOKE EXECUTE ON FUNCTION blobsql.shared_collection FROM PUBLIC;

CREATE OR REPLACE FUNCTION blobsql.named_collection(name text)
RETURNS TABLE (recipe json, frozen bytea, words bytea)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF row_security_active('blobsql.image'::regclass) THEN
        RETURN QUERY SELECT * FROM blobsql.shared_collection(name);
    END IF;
    IF NOT FOUND THEN
        RETURN QUERY SELECT c.recipe, c.frozen, c.words FROM blobsql.collection c
        WHERE c.name = named_collection.name;
    END IF;
END
$$;
COMMENT ON FUNCTION blobsql.named_collection IS 'Internal: a collection that you may use by name';

-- Changing a policy locks its table against readers, so each is created only where it is missing.
DO $$
DECLARE
    free text := '(SELECT NOT row_security_active(''blobsql.image''::regclass))';
    seen text := 'EXISTS (SELECT FROM blobsql.image WHERE image.id = %1$I.image_id)';
    alike text := 'EXISTS (SELECT FROM blobsql.image WHERE image.id = source.image_id '
        'AND image.collection = source.collection)';
    own text := 'blobsql.may_change(%1$I.image_id)';
    -- An image's picture is written last. Until then, a role that may only insert can add to it.
    unfinished text := 'NOT EXISTS (SELECT FROM blobsql.picture WHERE image_id = %1$I.image_id)';
    policy record;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- a Citus cluster has no row-level security
    END IF;
    FOR policy IN
        SELECT * FROM (
            SELECT name, command, format('%s OR %s', free, format(condition, name))
            FROM unnest(ARRAY['source', 'blob', 'scene', 'picture', 'judgement']) name,
                LATERAL (SELECT CASE name WHEN 'source' THEN alike ELSE seen END) AS its (shown),
                LATERAL (VALUES
                    ('SELECT', shown),
                    ('INSERT', CASE name WHEN 'picture' THEN shown
                        ELSE format('%s AND (%s OR %s)', shown, unfinished, own) END),
                    ('UPDATE', format('%s AND %s', shown, own)),
                    ('DELETE', own)
                ) AS commands (command, condition)
            UNION ALL
            VALUES
                ('tally', 'SELECT', 'has_table_privilege(''blobsql.image''::regclass, ''SELECT'') AND ' || free),
                ('collection', 'SELECT', free || ' OR blobsql.shows_collection(name)'),
                ('collection', 'INSERT', free || ' OR blobsql.has_per_image_policy() OR blobsql.admits(name, ''a'')'),
                ('collection', 'DELETE', free || ' OR NOT blobsql.has_per_image_policy() AND blobsql.admits(name, ''d'')')
        ) AS policies (relation, command, condition)
        WHERE NOT EXISTS (
            SELECT FROM pg_policies
            WHERE (schemaname, tablename, policyname) = ('blobsql', relation, 'follow_' || lower(command))
        )
    LOOP
        EXECUTE format('ALTER TABLE blobsql.%I ENABLE ROW LEVEL SECURITY', policy.relation);
        EXECUTE format(
            'CREATE POLICY %I ON blobsql.%I FOR %s %s (%s)',
            'follow_' || lower(policy.command), policy.relation, policy.command,
            CASE policy.command WHEN 'INSERT' THEN 'WITH CHECK' ELSE 'USING' END, policy.condition
        );
    END LOOP;

    -- An image's sources may have several owners, so no tenant sees it until part_copies() has run.
    IF NOT EXISTS (
        SELECT FROM pg_policy WHERE (polrelid, polname) = ('blobsql.image'::regclass, 'follow_shared')
    ) THEN
        CREATE POLICY follow_shared ON blobsql.image AS RESTRICTIVE
        USING (NOT shared OR NOT (SELECT blobsql.has_per_image_policy()));
    END IF;
END
$$;
