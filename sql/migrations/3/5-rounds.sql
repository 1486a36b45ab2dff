-- A round is one judge's verdict on one search by one criterion, and saving it again replaces it.
-- A search is a query and its variant.

-- Earlier rounds didn't record their marks or filter, so two with one text may be of different
-- searches. Their variant is NULL, which equals no other: all are kept, and none is ever replaced.
ALTER TABLE blobsql.judgement ADD variant text, ADD is_example boolean NOT NULL DEFAULT false;
COMMENT ON COLUMN blobsql.judgement.variant IS
    'What tells searches with one text apart: their filter, and a hash of what their :names meant';
COMMENT ON COLUMN blobsql.judgement.is_example IS 'Whether one of the search''s examples came from the image';

-- By hash, since a query may be too long for an index.
CREATE UNIQUE INDEX judgement_once ON blobsql.judgement
    (hashtextextended(query, 0), hashtextextended(variant, 0), criterion, judge, image_id, shard);
