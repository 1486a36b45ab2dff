-- Two roles to grant to yours. Roles belong to the whole server, so they may be there already.

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['blobsql_reader', 'blobsql_writer'] LOOP
        IF to_regrole(name) IS NULL THEN
            BEGIN
                EXECUTE format('CREATE ROLE %I', name);
            EXCEPTION WHEN duplicate_object OR unique_violation THEN
                NULL;  -- made meanwhile, from another database
            END;
        END IF;
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA blobsql TO blobsql_reader, blobsql_writer;
GRANT SELECT ON ALL TABLES IN SCHEMA blobsql TO blobsql_reader, blobsql_writer;
REVOKE ALL ON blobsql.example FROM blobsql_reader, blobsql_writer;

GRANT USAGE ON ALL SEQUENCES IN SCHEMA blobsql TO blobsql_writer;
GRANT INSERT ON blobsql.image, blobsql.blob, blobsql.scene, blobsql.picture TO blobsql_writer;
GRANT UPDATE (key, path, meta, retired), DELETE ON blobsql.image TO blobsql_writer;
GRANT UPDATE (meta), DELETE ON blobsql.images TO blobsql_writer;
GRANT UPDATE (label, meta) ON blobsql.blob, blobsql.blobs TO blobsql_writer;
GRANT INSERT, DELETE ON blobsql.collection, blobsql.judgement TO blobsql_writer;
GRANT INSERT, UPDATE, DELETE ON blobsql.source, blobsql.examples TO blobsql_writer;

-- Writers maintain the index through the extension where there is one, and else by themselves.
DO $$
BEGIN
    IF to_regproc('blobsql.index_images') IS NULL THEN
        GRANT INSERT, UPDATE (sample), DELETE ON blobsql.pack TO blobsql_writer;
        GRANT INSERT ON blobsql.pack_part TO blobsql_writer;
    ELSE
        REVOKE INSERT, UPDATE, DELETE ON blobsql.pack, blobsql.pack_part FROM blobsql_writer;
        GRANT EXECUTE ON FUNCTION blobsql.index_images TO blobsql_writer;
    END IF;
    IF to_regproc('blobsql.index_shard') IS NOT NULL THEN  -- on a Citus cluster
        GRANT EXECUTE ON FUNCTION blobsql.index_shard TO blobsql_writer;
    END IF;
END
$$;
