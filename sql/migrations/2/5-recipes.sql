-- The view `collections` reads every recipe, so one that a writer makes up must not break it.
ALTER TABLE blobsql.collection ADD CONSTRAINT collection_recipe_check CHECK (
    jsonb_path_exists(recipe::jsonb, 'strict $ ? (@.cutoff > 0.001 && @.cutoff < 1)', silent => true) IS TRUE
);
