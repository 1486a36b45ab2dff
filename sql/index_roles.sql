-- Writers keep the index up through the extension where there is one, and else by themselves.
DO $$
BEGIN
    REVOKE INSERT, UPDATE, DELETE ON blobsql.pack, blobsql.pack_part, blobsql.pending
        FROM blobsql_writer;
    IF to_regproc('blobsql.write_as_owner') IS NOT NULL THEN
        GRANT EXECUTE ON FUNCTION blobsql.write_as_owner, blobsql.index_images TO blobsql_writer;
    ELSE
        GRANT INSERT, UPDATE (stale), DELETE ON blobsql.pack TO blobsql_writer;
        GRANT INSERT ON blobsql.pack_part TO blobsql_writer;
        GRANT UPDATE (token), DELETE ON blobsql.pending TO blobsql_writer;
    END IF;
    IF to_regproc('blobsql.index_shard') IS NOT NULL THEN  -- on a Citus cluster
        GRANT EXECUTE ON FUNCTION blobsql.index_shard TO blobsql_writer;
    END IF;
END
$$;
