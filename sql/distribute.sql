-- Turn the tables into Citus distributed tables. `blobsql distribute` runs this once, in a transaction.

-- This table has one row in each Citus shard, so selecting a function from it calls that function
-- once for each shard, on the worker that holds the shard.
CREATE TABLE blobsql.shard (shard smallint PRIMARY KEY);
SELECT create_distributed_table(
    'blobsql.shard', 'shard', shard_count => {shards}, colocate_with => 'none'
);
INSERT INTO blobsql.shard
SELECT min(value) FROM generate_series(0, 32767) value
GROUP BY get_shard_id_for_distribution_column('blobsql.shard', value::smallint);

{shard_of};

DO $$
DECLARE
    child_tables text[] := ARRAY['source', 'blob', 'scene', 'picture', 'judgement', 'staged'];
    tables text[] := ARRAY['image', 'pack', 'pack_part', 'pending'] || child_tables;
    relation text;
    statement text;
BEGIN
    -- A pack must hold one shard's images, so the index is emptied here and rebuilt afterwards.
    SET CONSTRAINTS blobsql.pack_part_pack_id_fkey IMMEDIATE;  -- TRUNCATE refuses deferred checks
    TRUNCATE blobsql.pack, blobsql.pack_part, blobsql.pending;

    -- Citus can't distribute a table that has triggers, policies or these foreign keys. The keys
    -- come back below, and the index's triggers with the next `init`. The policies only mirror a
    -- user's policy on `image`, and `distribute` has checked that there is none.
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE NOT tgisinternal AND tgrelid IN (SELECT ('blobsql.' || unnest(tables))::regclass)
        UNION ALL
        SELECT format('DROP POLICY %I ON blobsql.%I', policyname, tablename)
        FROM pg_policies WHERE schemaname = 'blobsql' AND starts_with(policyname, 'follow_')
        UNION ALL
        SELECT format('ALTER TABLE blobsql.%I DISABLE ROW LEVEL SECURITY', name)
        FROM unnest(tables || '{collection, tally, annotation_file}'::text[]) name
        UNION ALL
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
        FROM pg_constraint
        WHERE contype = 'f' AND conrelid IN (SELECT ('blobsql.' || unnest(tables))::regclass)
    LOOP
        EXECUTE statement;
    END LOOP;

    UPDATE blobsql.image SET shard = blobsql.shard_of(hash);
    FOREACH relation IN ARRAY child_tables LOOP
        EXECUTE format(
            'UPDATE blobsql.%I SET shard = image.shard FROM blobsql.image WHERE image.id = image_id',
            relation
        );
    END LOOP;

    -- Citus wants the distribution column in every unique key.
    ALTER TABLE blobsql.image DROP CONSTRAINT image_pkey, ADD PRIMARY KEY (id, shard);
    ALTER TABLE blobsql.blob DROP CONSTRAINT blob_pkey, ADD PRIMARY KEY (id, shard);
    ALTER TABLE blobsql.pack DROP CONSTRAINT pack_pkey, ADD PRIMARY KEY (id, shard);
    ALTER TABLE blobsql.scene DROP CONSTRAINT scene_pkey, ADD PRIMARY KEY (image_id, shard);
    ALTER TABLE blobsql.picture DROP CONSTRAINT picture_pkey, ADD PRIMARY KEY (image_id, shard);

    FOREACH relation IN ARRAY tables LOOP
        relation := 'blobsql.' || relation;
        PERFORM create_distributed_table(relation, 'shard', colocate_with => 'blobsql.shard');
        PERFORM truncate_local_data_after_distributing_table(relation);
    END LOOP;

    FOREACH relation IN ARRAY child_tables LOOP
        EXECUTE format(
            'ALTER TABLE blobsql.%I ADD CONSTRAINT %I FOREIGN KEY (image_id, shard) '
            'REFERENCES blobsql.image (id, shard) ON DELETE CASCADE',
            relation, relation || '_image_id_fkey'
        );
    END LOOP;
    ALTER TABLE blobsql.pack_part ADD CONSTRAINT pack_part_pack_id_fkey FOREIGN KEY (pack_id, shard)
        REFERENCES blobsql.pack (id, shard) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED;
END
$$;

-- Without statistics, a worker reads a whole shard to find one blob.
ANALYZE blobsql.image, blobsql.source, blobsql.blob, blobsql.scene, blobsql.picture;
