-- Collections that follow a table of the user's. sql/objects/9-follow*.sql describe how.

-- A row outlasts unfollow(), since the table's grants still decide who sees the collection.
CREATE TABLE blobsql.followed_table (
    collection text PRIMARY KEY,  -- no foreign key: the first worker creates the collection
    source regclass NOT NULL,
    recipe text NOT NULL,
    columns text[] NOT NULL,  -- the key, the picture and the metadata, as they were named at first
    followed_by name NOT NULL,
    active boolean NOT NULL,
    partitions regclass[] NOT NULL DEFAULT '{}',
    partition_versions text[] NOT NULL DEFAULT '{}',
    worker_seen timestamptz
);

-- One row for each key that a worker has met. It is also the lock that orders that row's writers.
CREATE TABLE blobsql.followed_row (
    collection text NOT NULL,
    key text COLLATE "C" NOT NULL,
    queued_at timestamptz,  -- NULL unless it is waiting for a worker
    bulk boolean NOT NULL,  -- whether it came with many others, and so can wait
    worker integer,  -- the one that has claimed it. Any change of the row clears this
    attempts integer NOT NULL DEFAULT 0,
    error text,
    retry_at timestamptz,
    PRIMARY KEY (collection, key)
);
CREATE INDEX followed_row_waiting ON blobsql.followed_row (collection, bulk, queued_at DESC)
    WHERE queued_at IS NOT NULL;
CREATE INDEX followed_row_failed ON blobsql.followed_row (collection, retry_at) WHERE error IS NOT NULL;

-- The keys that one statement inserted. Workers move them to followed_row, so that COPY stays fast.
CREATE TABLE blobsql.followed_batch (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    collection text NOT NULL,
    queued_at timestamptz NOT NULL,
    bulk boolean NOT NULL,
    size integer NOT NULL,
    keys text[] NOT NULL
);
ALTER TABLE blobsql.followed_batch ALTER keys SET STORAGE EXTERNAL;
CREATE INDEX followed_batch_waiting ON blobsql.followed_batch (collection, bulk, queued_at DESC);

-- These policies now depend on the collection. The scripts in sql/objects/ create them again.
DROP POLICY IF EXISTS follow_all ON blobsql.pack;
DROP POLICY IF EXISTS follow_all ON blobsql.pack_part;
DROP POLICY IF EXISTS follow_all ON blobsql.pending;
DROP POLICY IF EXISTS follow_select ON blobsql.tally;
