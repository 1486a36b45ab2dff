-- A name can be taught from marks and words, and shared with other collections.
ALTER TABLE blobsql.example
    ADD words text,
    ADD shared boolean NOT NULL DEFAULT false,
    ADD learned jsonb,  -- the weights and the curve that go with the descriptors in `blob`
    ADD marked_images bigint[],
    ADD marks jsonb;  -- each one's verdict, image and descriptors; NULL if it was saved, not taught
CREATE UNIQUE INDEX ON blobsql.example (name, (blob ->> 'recipe')) WHERE shared;
