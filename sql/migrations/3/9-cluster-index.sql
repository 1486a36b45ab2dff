-- Until this format, a Citus cluster had no triggers, so its packs may have missed changes that
-- users made with SQL. `init` rebuilds the packs whose version is not the current one.

DO $$
BEGIN
    IF to_regclass('blobsql.shard') IS NOT NULL THEN
        UPDATE blobsql.pack SET version = 0;
    END IF;
END
$$;
