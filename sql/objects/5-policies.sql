-- Row-level security. Users put their own policies on `image` alone, and the policies here make
-- every other table follow those. (Security-barrier views would keep joins from using indexes.)
-- The names of blobsql's own policies begin with `follow_`.

CREATE OR REPLACE FUNCTION blobsql.policy_columns(policy oid) RETURNS name[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN ARRAY(
        SELECT attname FROM pg_policy JOIN pg_attribute ON attrelid = polrelid
        WHERE pg_policy.oid = policy AND attnum > 0 AND NOT attisdropped AND (
            polqual::text LIKE '%:varattno 0 %'  -- the whole row, which pg_depend doesn't record
            OR attnum = ANY(ARRAY(
                SELECT refobjsubid FROM pg_depend
                WHERE (classid, objid, refobjid) = ('pg_policy'::regclass, policy, 'blobsql.image'::regclass)
            ))
        )
    );
END
$$;
COMMENT ON FUNCTION blobsql.policy_columns IS 'Internal: the columns of image that a policy tests';

CREATE OR REPLACE FUNCTION blobsql.has_per_image_policy() RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_class JOIN pg_policy ON polrelid = pg_class.oid
        WHERE pg_class.oid = 'blobsql.image'::regclass AND relrowsecurity
            AND polname NOT IN ('follow_shared', 'follow_tables', 'follow_open')
            AND NOT blobsql.policy_columns(pg_policy.oid) <@ '{collection}'
    );
END
$$;
COMMENT ON FUNCTION blobsql.has_per_image_policy IS
    'Internal: whether a policy tests a column other than collection, so that tenants may share one';

CREATE OR REPLACE FUNCTION blobsql.role_policies() RETURNS SETOF pg_policy
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN QUERY SELECT * FROM pg_policy
    WHERE polrelid = 'blobsql.image'::regclass AND polname NOT IN ('follow_shared', 'follow_tables', 'follow_open')
        AND EXISTS (SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE'));
END
$$;
COMMENT ON FUNCTION blobsql.role_policies IS 'Internal: the users'' policies on image that apply to you';

-- Evaluate the policies on a row that is not in the table. `image` holds some of its columns, and
-- a policy that tests any other column counts as false. `command` is a letter of pg_policy.polcmd:
-- r for SELECT, a for INSERT, w for UPDATE and d for DELETE.
CREATE OR REPLACE FUNCTION blobsql.policies_allow(image jsonb, command "char") RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET client_min_messages = error  -- or debug_print_plan would show the row to a role that may not see it
AS $$
DECLARE
    condition text;
    allowed boolean;
BEGIN
    -- As in the policy follow_tables. The copy of a removed image has no id, and its key may be reused.
    IF image ->> 'collection' = ANY(blobsql.limited_collections()) AND NOT (
        image ? 'id' AND image -> 'retired' = 'false'
        AND (image ->> 'collection', image ->> 'key') IN (SELECT * FROM blobsql.filtered_rows())
    ) THEN
        RETURN false;
    ELSIF NOT blobsql.has_user_policies() THEN
        RETURN true;
    END IF;
    SELECT format(
        '(%s) AND %s',
        coalesce(string_agg(test, ' OR ') FILTER (WHERE polpermissive), 'false'),
        coalesce(string_agg(test, ' AND ') FILTER (WHERE NOT polpermissive), 'true')
    ) INTO condition
    FROM (
        SELECT polpermissive, CASE WHEN image ?& blobsql.policy_columns(oid)::text[]
            THEN pg_get_expr(coalesce(CASE command WHEN 'a' THEN polwithcheck END, polqual), polrelid)
            ELSE 'false'
        END AS test
        FROM blobsql.role_policies() WHERE polcmd IN ('*', command)
    ) policies;
    EXECUTE format(
        'SELECT %s FROM jsonb_populate_record(NULL::blobsql.image, $1) image', condition
    ) INTO allowed USING image;
    RETURN allowed IS TRUE;
END
$$;
COMMENT ON FUNCTION blobsql.policies_allow IS
    'Internal: whether the policies would let you run a command on an image with these columns';

-- A tenant is identified by all that the policies read from a session: the role, the settings that
-- they name, and the results of the functions that they call without arguments. Two sessions with
-- the same identity are treated alike by the policies. So a session that uses SET to take another's
-- identity learns nothing by it that the policies don't already show it.
CREATE OR REPLACE FUNCTION blobsql.tenant() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    conditions text;  -- of all the policies, as SQL
    trees text;  -- the same as parse trees, which give the oids of functions and tables
    functions oid[];
    input text;
    result jsonb;
    inputs jsonb := jsonb_build_object('role', current_user);
    filtered_tables regclass[];  -- followed ones, whose own policies decide which images are seen
BEGIN
    IF NOT row_security_active('blobsql.image'::regclass) THEN
        RETURN NULL;
    END IF;
    filtered_tables := ARRAY(
        SELECT source FROM blobsql.followed_table WHERE collection = ANY(blobsql.filtered_collections())
    );
    IF filtered_tables = '{}' AND NOT blobsql.has_user_policies() THEN
        RETURN NULL;
    END IF;
    SELECT string_agg(pg_get_expr(tree, polrelid), ' '), string_agg(tree::text, ' ')
    INTO conditions, trees
    FROM (
        SELECT * FROM blobsql.role_policies() UNION ALL SELECT * FROM pg_policy WHERE polrelid = ANY(filtered_tables)
    ) policies, LATERAL (VALUES (polqual), (polwithcheck)) clauses (tree);
    functions := ARRAY(SELECT id[1]::oid FROM regexp_matches(trees, ':(?:op)?funcid ([0-9]+)', 'g') id);

    -- Give up if a policy may read the session in a way that can't be seen from here: through a
    -- setting whose name is computed, a function with arguments, a view, or a table with policies.
    IF conditions ~ $re$current_setting\((?!'[\w.]+'::text[,)])$re$ OR EXISTS (
        SELECT FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
        WHERE pg_proc.oid = ANY(functions) AND pronargs > 0
            AND (provolatile = 'v' OR pronamespace <> 'pg_catalog'::regnamespace
                AND NOT (provolatile = 'i' AND lanname IN ('c', 'internal')))
    ) OR EXISTS (
        SELECT FROM pg_class
        WHERE oid = ANY(ARRAY(SELECT id[1]::oid FROM regexp_matches(trees, ':relid ([0-9]+)', 'g') id))
            AND (relkind NOT IN ('r', 'p', 'm') OR relrowsecurity)
    ) THEN
        RETURN NULL;
    END IF;

    FOR input IN
        SELECT format('current_setting(%L, true)', name[1])
        FROM regexp_matches(conditions, $re$current_setting\('([\w.]+)'$re$, 'g') name
        UNION
        SELECT 'session_user' WHERE conditions LIKE '%SESSION_USER%'
        UNION
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE oid = ANY(functions) AND pronargs = 0
            AND prorettype <> 'timestamptz'::regtype  -- the time is the same for everyone
    LOOP
        BEGIN
            EXECUTE format('SELECT jsonb_agg(x ORDER BY x::text) FROM (SELECT %s) input (x)', input)
            INTO result;
        EXCEPTION WHEN OTHERS THEN
            RETURN NULL;  -- a function that the policy doesn't reach in this session
        END;
        inputs := inputs || jsonb_build_object(input, result);
    END LOOP;
    RETURN encode(sha256(convert_to(inputs::text, 'UTF8')), 'hex');
END
$$;
COMMENT ON FUNCTION blobsql.tenant IS
    'A hash of what the policies read from your session. NULL if none applies, or that can''t be known';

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

CREATE OR REPLACE FUNCTION blobsql.may_change_collection(name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN NOT row_security_active('blobsql.image'::regclass)
        OR blobsql.policies_allow(jsonb_build_object('collection', name), 'w')
        OR EXISTS (SELECT FROM blobsql.image WHERE collection = name FOR KEY SHARE);
END
$$;
COMMENT ON FUNCTION blobsql.may_change_collection IS
    'Internal: whether the policies let you update a collection''s images, or some of them';

CREATE OR REPLACE FUNCTION blobsql.shows_collection(name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF name = ANY(blobsql.limited_collections()) AND name <> ALL(blobsql.filtered_collections()) THEN
        RETURN false;
    ELSIF NOT blobsql.has_user_policies() THEN
        RETURN true;
    END IF;
    -- A policy that reads the table `collection` would call this function again, without end.
    IF EXISTS (
        SELECT FROM pg_policy
        JOIN pg_depend ON (classid, objid) = ('pg_policy'::regclass, pg_policy.oid)
        WHERE polrelid = 'blobsql.image'::regclass AND refobjid = 'blobsql.collection'::regclass
    ) OR EXISTS (SELECT FROM blobsql.image WHERE collection = name) THEN
        RETURN true;
    ELSIF blobsql.has_per_image_policy() THEN
        RETURN false;
    END IF;
    -- An empty collection has no row to test, so the policies are evaluated on its name.
    RETURN blobsql.policies_allow(jsonb_build_object('collection', name), 'r');
END
$$;
COMMENT ON FUNCTION blobsql.shows_collection IS 'Internal: whether a collection is listed for you';

-- Where tenants can share a collection, a new tenant must be able to use it before it has an image
-- there, and so before the collection is listed for it.
CREATE OR REPLACE FUNCTION blobsql.shared_collection(name text)
RETURNS TABLE (recipe json, frozen bytea, words bytea)
LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT c.recipe, c.frozen, c.words FROM blobsql.collection c
    WHERE c.name = shared_collection.name AND blobsql.has_per_image_policy()
$$;
COMMENT ON FUNCTION blobsql.shared_collection IS 'Internal: any collection, if tenants may share one';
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
COMMENT ON FUNCTION blobsql.named_collection IS 'Internal: a collection that you may use, listed or not';

-- Changing a policy locks its table against readers, so each is created only where it is missing.
DO $$
DECLARE
    -- The conditions that the policies are made of. %1$I stands for the table.
    unrestricted text := '(SELECT NOT row_security_active(''blobsql.image''::regclass))';
    image_visible text := 'EXISTS (SELECT FROM blobsql.image WHERE image.id = %1$I.image_id)';
    source_visible text := 'EXISTS (SELECT FROM blobsql.image WHERE image.id = source.image_id '
        'AND image.collection = source.collection)';
    image_changeable text := 'blobsql.may_change(%1$I.image_id)';
    -- An image's picture is written last. Until then, a role that may only insert can add to it.
    image_unfinished text := 'NOT EXISTS (SELECT FROM blobsql.picture WHERE image_id = %1$I.image_id)';
    name_allowed text := 'blobsql.policies_allow(jsonb_build_object(''collection'', name), %L)';
    policy record;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- a Citus cluster has no row-level security
    END IF;
    FOR policy IN
        SELECT * FROM (
            SELECT name, command, format('%s OR %s', unrestricted, format(condition, name))
            FROM unnest(ARRAY['source', 'blob', 'scene', 'picture', 'judgement']) name,
                LATERAL (
                    SELECT CASE name WHEN 'source' THEN source_visible ELSE image_visible END
                ) AS visibility (visible),
                LATERAL (VALUES
                    ('SELECT', visible),
                    ('INSERT', CASE name WHEN 'picture' THEN visible
                        ELSE format('%s AND (%s OR %s)', visible, image_unfinished, image_changeable) END),
                    ('UPDATE', format('%s AND %s', visible, image_changeable)),
                    ('DELETE', image_changeable)
                ) AS commands (command, condition)
            UNION ALL
            VALUES
                ('tally', 'SELECT',
                    'has_table_privilege(''blobsql.image''::regclass, ''SELECT'') '
                    'AND NOT blobsql.is_restricted(collection)'),
                ('collection', 'SELECT', unrestricted || ' OR blobsql.shows_collection(name)'),
                ('collection', 'INSERT',
                    unrestricted || ' OR blobsql.has_per_image_policy() OR ' || format(name_allowed, 'a')),
                ('collection', 'DELETE',
                    unrestricted || ' OR NOT blobsql.has_per_image_policy() AND ' || format(name_allowed, 'd'))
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

    -- A followed table's grants and policies hold for its images too (see 2-followed-tables.sql).
    -- A retired image is no longer in its table, so only writers see it: workers need to.
    IF NOT EXISTS (
        SELECT FROM pg_policy WHERE (polrelid, polname) = ('blobsql.image'::regclass, 'follow_tables')
    ) THEN
        CREATE POLICY follow_tables ON blobsql.image AS RESTRICTIVE USING (
            CASE WHEN collection = ANY((SELECT blobsql.limited_collections())::text[])
                THEN NOT retired AND (collection, key) IN (SELECT * FROM blobsql.filtered_rows())
                ELSE NOT retired OR (SELECT has_table_privilege('blobsql.image'::regclass, 'INSERT'))
                    OR collection <> ALL(ARRAY(SELECT f.collection FROM blobsql.followed_table f))
            END
        );
    END IF;
END
$$;
