-- Users put their own policies on `image` alone. These make every other table follow it.
-- Policies rather than security-barrier views, which joins can't use indexes through.
-- Changing a policy locks its table against readers, so each is created only where it is missing.

DO $$
DECLARE
    policy record;
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        RETURN;  -- a Citus cluster has no row-level security
    END IF;
    FOR policy IN
        SELECT * FROM (
            SELECT name, 'ALL', format(
                '(SELECT NOT row_security_active(''blobsql.image''::regclass)) OR EXISTS ('
                'SELECT FROM blobsql.image WHERE image.id = %I.image_id %s)',
                name, CASE name WHEN 'source' THEN 'AND image.collection = source.collection' END
            )
            FROM unnest(ARRAY['source', 'blob', 'scene', 'picture', 'judgement']) name
            UNION ALL
            -- A pack holds many images, so it is only for those who may read them all.
            SELECT name, 'ALL', 'has_table_privilege(''blobsql.image''::regclass, ''SELECT'') '
                'AND NOT row_security_active(''blobsql.image''::regclass)'
            FROM unnest(ARRAY['pack', 'pack_part']) name
            UNION ALL
            VALUES
                ('pack', 'INSERT', 'EXISTS (SELECT FROM blobsql.image WHERE image.collection = pack.collection)'),
                ('pack_part', 'INSERT', 'true'),
                ('collection', 'SELECT', 'true'),
                ('collection', 'INSERT', 'true'),
                ('collection', 'DELETE', 'NOT row_security_active(''blobsql.image''::regclass)')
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
END
$$;
