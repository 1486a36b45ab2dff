-- The roles blobsql_reader and blobsql_writer, which users grant to their own roles.
-- Roles belong to the whole server, so they may exist already.

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['blobsql_reader', 'blobsql_writer'] LOOP
        IF to_regrole(name) IS NULL THEN
            BEGIN
                EXECUTE format('CREATE ROLE %I', name);
            EXCEPTION WHEN duplicate_object OR unique_violation THEN
                NULL;  -- another database's `init` has just created it
            END;
        END IF;
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA blobsql TO blobsql_reader, blobsql_writer;
GRANT SELECT ON ALL TABLES IN SCHEMA blobsql TO blobsql_reader, blobsql_writer;
REVOKE ALL ON blobsql.example, blobsql.lock_slot, blobsql.staged, blobsql.words_part
    FROM blobsql_reader, blobsql_writer;
GRANT EXECUTE ON FUNCTION blobsql.shared_collection, blobsql.text_model_parts, blobsql.read_text_model_part
    TO blobsql_reader, blobsql_writer;

GRANT USAGE ON ALL SEQUENCES IN SCHEMA blobsql TO blobsql_writer;
GRANT EXECUTE ON FUNCTION blobsql.lock_slots, blobsql.lock_text_model_part TO blobsql_writer;
GRANT INSERT, UPDATE (key, path, meta, regions, shared, retired, former, modified),
    UPDATE (hash, size, file_meta), DELETE
    ON blobsql.image TO blobsql_writer;
GRANT INSERT, UPDATE, DELETE ON blobsql.source, blobsql.blob, blobsql.examples TO blobsql_writer;
GRANT INSERT, UPDATE ON blobsql.scene TO blobsql_writer;
GRANT INSERT, UPDATE (labels, annotation_file, annotations) ON blobsql.picture TO blobsql_writer;
GRANT INSERT, DELETE ON blobsql.collection, blobsql.judgement TO blobsql_writer;
GRANT INSERT ON blobsql.words_part, blobsql.annotation_file TO blobsql_writer;
GRANT EXECUTE ON FUNCTION blobsql.delete_unused_annotation_files TO blobsql_writer;
GRANT UPDATE (meta), DELETE ON blobsql.images TO blobsql_writer;
GRANT UPDATE (label, meta) ON blobsql.blobs TO blobsql_writer;
GRANT EXECUTE ON FUNCTION blobsql.start_following, blobsql.stop_following, blobsql.table_changed,
    blobsql.sync_table TO blobsql_writer;
GRANT INSERT, UPDATE, DELETE ON blobsql.followed_row, blobsql.followed_batch TO blobsql_writer;
GRANT UPDATE (worker_seen) ON blobsql.followed_table TO blobsql_writer;

-- With the extension, writers update the index through its functions. Without, they write the tables.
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
