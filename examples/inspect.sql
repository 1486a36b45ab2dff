-- Why does one photo match another's main blob as well, or as badly, as it does?
--
--   blobsql psql -v example=coffee.png -v other=chelsea.png -f examples/inspect.sql

SELECT blobsql.image_id(:'example') AS example_id, blobsql.image_id(:'other') AS other_id \gset
SELECT format('like(center(i%s), background=0.5)', :example_id) AS q \gset

SELECT blobsql.show(:example_id, 48);
SELECT blobsql.show(:other_id, 48);

\echo Its place in the ranking:
SELECT rank, round(score::numeric, 3) AS score
FROM blobsql.query(:'q', k => NULL)
WHERE image_id = :other_id;

\echo Its best blob, and the features that cost it most:
SELECT blob_id, colors, feature, round((weight * distance)::numeric, 3) AS cost
FROM blobsql.explain(:'q', :other_id) JOIN blobsql.blobs ON id = blob_id
ORDER BY cost DESC;
