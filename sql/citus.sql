-- The objects that a Citus cluster adds or replaces. `init` runs this after the scripts in objects/.
-- `collection`, `example` and `format` stay ordinary tables on the coordinator.

COMMENT ON TABLE blobsql.shard IS 'Internal: one value of the column shard for each Citus shard';

{shard_of};

-- Citus runs these two on the workers, once for each row of blobsql.shard.
CREATE OR REPLACE FUNCTION blobsql.search_shard(shard smallint, request text, among bytea)
RETURNS text
LANGUAGE plpython3u STABLE PARALLEL UNSAFE SECURITY INVOKER
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
{prelude}
from blobsql.store.index import sharded
return sharded.search_shard(plpython.ServerSession(), shard, request, among)
$$;
COMMENT ON FUNCTION blobsql.search_shard IS 'Internal: one shard''s own top k, as JSON';

CREATE OR REPLACE FUNCTION blobsql.index_shard(shard smallint, request text) RETURNS void
LANGUAGE plpython3u VOLATILE PARALLEL UNSAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
{prelude}
from blobsql.store.index import sharded
sharded.index_shard(plpython.ServerSession(), shard, request)
$$;
COMMENT ON FUNCTION blobsql.index_shard IS 'Internal: update one shard''s packs';
REVOKE EXECUTE ON FUNCTION blobsql.index_shard FROM PUBLIC;

-- The index's triggers call this on a worker, with the id of the Citus shard that was changed. It
-- lists images in the shard of `pending` that is colocated with that one.
CREATE OR REPLACE FUNCTION blobsql.mark_pending_in_shard(changed_shard bigint, image_ids bigint[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    shard_tables jsonb := (
        SELECT jsonb_object_agg(relname, shard_name(colocated.logicalrelid, colocated.shardid))
        FROM pg_class
        JOIN pg_dist_shard colocated ON colocated.logicalrelid = pg_class.oid
        JOIN pg_dist_shard changed ON changed.shardminvalue = colocated.shardminvalue
        WHERE relnamespace = 'blobsql'::regnamespace AND relname IN ('image', 'pending')
            AND changed.shardid = changed_shard
    );
BEGIN
    EXECUTE format(
        'INSERT INTO %s (image_id, shard, collection) '
        'SELECT id, shard, collection FROM %s WHERE id = ANY($1)',
        shard_tables ->> 'pending', shard_tables ->> 'image'
    ) USING image_ids;
END
$$;
COMMENT ON FUNCTION blobsql.mark_pending_in_shard IS 'Internal: list a shard''s changed images';
REVOKE EXECUTE ON FUNCTION blobsql.mark_pending_in_shard FROM PUBLIC;

-- Citus allows no foreign key from a distributed table to an ordinary one. This trigger replaces
-- those from `image` (RESTRICT) and from `pack` and `pending` (CASCADE) to `collection`.
CREATE OR REPLACE FUNCTION blobsql.release_collection() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    gone text := OLD.name;
    rebuild text := json_build_object('name', gone, 'recipe', OLD.recipe::text, 'rebuild', true);
BEGIN
    PERFORM id FROM blobsql.image WHERE collection = gone LIMIT 1;
    IF FOUND THEN
        RAISE foreign_key_violation USING
            MESSAGE = format('collection %s still has images', to_json(gone));
    END IF;
    PERFORM blobsql.index_shard(shard, rebuild) FROM blobsql.shard;  -- no images, so no packs
    RETURN OLD;
END
$$;
COMMENT ON FUNCTION blobsql.release_collection IS 'Internal: delete an empty collection''s packs';
CREATE OR REPLACE TRIGGER release BEFORE DELETE ON blobsql.collection
FOR EACH ROW EXECUTE FUNCTION blobsql.release_collection();

-- Let these run on a worker and read rows from another. That is safe since those rows seldom change.
-- Their bodies are strings, because Citus can't plan a RETURN body that reads a distributed table.
ALTER FUNCTION blobsql.thumbnail SET citus.allow_nested_distributed_execution = on;
ALTER FUNCTION blobsql.embedding SET citus.allow_nested_distributed_execution = on;

-- Citus can't run a subquery on shards for each row of an ordinary table.
CREATE OR REPLACE VIEW blobsql.collections WITH (security_invoker) AS
SELECT
    name,
    recipe ->> 'name' AS recipe,
    coalesce(counts.images, 0) AS images,
    (recipe ->> 'cutoff')::float8 AS cutoff,
    (recipe -> 'weights')::jsonb AS weights,
    (recipe -> 'parameters')::jsonb || (recipe -> 'model')::jsonb AS options
FROM blobsql.collection
LEFT JOIN (
    SELECT collection AS name, count(*) AS images FROM blobsql.images GROUP BY 1
) counts USING (name);
