COMMENT ON TABLE blobsql.judgement IS 'Whether a judge ticked an image that a query returned';
COMMENT ON COLUMN blobsql.judgement.round IS 'Shared by the images that were judged together';
COMMENT ON COLUMN blobsql.judgement.rank IS 'The image''s place in the query''s results, from 1';
COMMENT ON COLUMN blobsql.judgement.criterion IS 'What a tick is for: meaning, or looks';
