-- A live report over your table products (sku, category, price, photo, updated_at). Run
--
--   blobsql ingest -c catalogue --recipe objects --prune --from-sql "SELECT sku AS key, photo, updated_at AS version FROM products"
--   blobsql psql -f examples/catalogue.sql
--
-- and then the first command again whenever photos have changed. It reads only the rows with a new
-- version, and removes those that are gone, so the views stay right.

-- Every product whose photo shows a suit. Without k, min_score gives all that reach it.
CREATE OR REPLACE VIEW suits AS
SELECT sku, category, price, score
FROM blobsql.query('suit and not hanger', min_score => 0.5, collection => 'catalogue')
JOIN blobsql.sources USING (image_id)  -- a row for each product, even where two share a photo
JOIN products ON sku = sources.key;

CREATE OR REPLACE VIEW suits_by_category AS
SELECT category, count(*) AS products, round(avg(price), 2) AS mean_price,
    (array_agg(sku ORDER BY score DESC, sku))[1] AS best_match
FROM suits GROUP BY category;

TABLE suits_by_category ORDER BY category;
