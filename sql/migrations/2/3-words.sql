-- The models that read phrases. Each is one file, cut into parts that form a chain. A part's digest
-- covers it and all before it, so the last one's names the whole file. Whoever inserts a part, the
-- check and the foreign key leave only one file that a digest can mean.

CREATE TABLE blobsql.words_part (
    digest bytea PRIMARY KEY,
    previous bytea REFERENCES blobsql.words_part,
    data bytea NOT NULL,
    CHECK (digest = sha256(sha256(coalesce(previous, '')) || data))
);
CREATE INDEX ON blobsql.words_part (previous);
ALTER TABLE blobsql.words_part ALTER data SET STORAGE EXTERNAL;
COMMENT ON TABLE blobsql.words_part IS 'Internal: the models that read phrases, in parts';

ALTER TABLE blobsql.collection ADD words bytea REFERENCES blobsql.words_part;
