-- shard_of() for a Citus cluster, replacing the one in objects/4-lookups.sql. The list of shards is
-- written into the function's body, so that it is immutable and reads no table.
DO $$
DECLARE
    shards smallint[] := ARRAY(SELECT shard FROM blobsql.shard ORDER BY 1);
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION blobsql.shard_of(hash bytea) RETURNS smallint '
        'LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE '
        'RETURN (%L::smallint[])[1 + (get_byte(hash, 0) * 256 + get_byte(hash, 1)) %% %s]',
        shards, cardinality(shards)
    );
END
$$
