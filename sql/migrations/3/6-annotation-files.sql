-- Keep COCO and YOLO annotations as they were given, so that an export can write them back.

-- What a file says apart from its images and annotations: categories, licences and so on, as JSON.
-- Each ingest adds its own row. The id is random, so that no tenant can guess or collide with it.
CREATE TABLE blobsql.annotation_file (
    id uuid PRIMARY KEY,
    header text NOT NULL
);

-- An image's own part of that file: see store/annotations.py. It is text, since jsonb refuses NaN.
-- There is no foreign key, which Citus doesn't allow from a distributed table to a local one.
ALTER TABLE blobsql.picture ADD annotation_file uuid, ADD annotations text;
CREATE INDEX picture_by_annotation_file ON blobsql.picture (annotation_file)
    WHERE annotation_file IS NOT NULL;
