-- A colour's name in a sketch is compared with the column `names`, which every blob has already.
-- The feature goes first, ahead of `color`. The recipes with `categories` have no need of it.
UPDATE blobsql.collection
SET recipe = replace(recipe::text, '"weights": {', '"weights": {"names": 0, ')::json
WHERE recipe -> 'weights' -> 'categories' IS NULL;
