-- The descriptors that `blobsql refresh` has computed and not yet put in place. Only the schema's
-- owner reads this table. A row whose image had no readable original outlasts its refresh, without
-- its descriptors, so that the next refresh looks for that original again.
CREATE TABLE blobsql.staged (
    image_id bigint NOT NULL,
    regions bigint NOT NULL,  -- with blob_ids, what the image had when it was described
    version integer NOT NULL,  -- of the recipe
    shard smallint NOT NULL DEFAULT 0,
    from_original boolean NOT NULL,
    blob_ids bigint[] NOT NULL,
    descriptors json,  -- in base64, by blob id and then feature. Id 0 is the whole image
    PRIMARY KEY (image_id, shard)
);
COMMENT ON TABLE blobsql.staged IS 'Internal: the work that blobsql refresh has done so far';

DO $$
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        PERFORM create_distributed_table('blobsql.staged', 'shard', colocate_with => 'blobsql.shard');
        ALTER TABLE blobsql.staged ADD CONSTRAINT staged_image_id_fkey FOREIGN KEY (image_id, shard)
            REFERENCES blobsql.image (id, shard) ON DELETE CASCADE;
    ELSE
        ALTER TABLE blobsql.staged ADD FOREIGN KEY (image_id) REFERENCES blobsql.image ON DELETE CASCADE;
    END IF;
END
$$;
