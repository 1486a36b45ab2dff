-- An analyst's catalogue. The table products (sku, category, in_stock, photo) is yours; first run
--
--   blobsql ingest --collection catalogue --from-sql "SELECT sku AS key, photo, category FROM products"
--   blobsql psql -v sku=SKU-1 -f examples/catalogue.sql

CREATE OR REPLACE TEMPORARY VIEW product_images AS
SELECT products.sku, products.category, products.in_stock, sources.image_id
FROM products JOIN blobsql.sources ON (sources.collection, sources.key) = ('catalogue', products.sku);

-- Keep the thing in the middle of one product's photo as :hero.
SELECT blobsql.save_example('hero', id)
FROM blobsql.blobs
WHERE center AND image_id = blobsql.image_id(:'sku', 'catalogue');

\echo Products in stock that look like it. Two that share a photo both come back.
SELECT rank, sku, round(score::numeric, 3) AS score
FROM blobsql.query(
    'like(:hero)', k => 5, collection => 'catalogue',
    among => ARRAY(SELECT image_id FROM product_images WHERE in_stock)
)
JOIN product_images USING (image_id)
WHERE in_stock
ORDER BY rank, sku;

\echo The best match in each category, from one pass.
SELECT best.category, sku, round(score::numeric, 3) AS score
FROM (SELECT array_agg(image_id) AS ids, array_agg(category) AS names FROM product_images) members,
    blobsql.query_groups('like(:hero)', ids, names, collection => 'catalogue') best
JOIN product_images USING (image_id, category)
ORDER BY best.category, sku;

\echo Large regions that recur in different photos.
SELECT a.sku, b.sku AS other_sku, round(score::numeric, 3) AS score
FROM blobsql.similar_pairs(0.99, 'catalogue', min_area => 0.1) pair
JOIN product_images a ON a.image_id = pair.image_id
JOIN product_images b ON b.image_id = pair.other_image_id
ORDER BY score DESC, 1, 2
LIMIT 5;

\echo A label, spread from the example to the whole catalogue.
UPDATE blobsql.images SET meta = meta || jsonb_build_object('label', found.label)
FROM blobsql.classify('{"hero": ":hero"}', 0.95, collection => 'catalogue') found
WHERE images.id = found.image_id;

SELECT count(*) AS labelled FROM blobsql.images WHERE meta ->> 'label' = 'hero';
