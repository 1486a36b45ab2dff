-- Moderate a marketplace's listings, in SQL alone. Run this once, and keep a worker running:
--
--   blobsql psql -f examples/catalogue.sql
--   blobsql worker
--
-- The views stay right as listings are added, edited and deleted.

CREATE TABLE IF NOT EXISTS listings (id bigint PRIMARY KEY, category text, title text, photo bytea);
SELECT blobsql.follow('listings', key => 'id', picture => 'photo');

-- What may not be sold. A new rule applies to every listing at once, and no photo is read again.
CREATE TABLE rules (rule text PRIMARY KEY, query text NOT NULL, min_score float8 NOT NULL DEFAULT 0.5);
INSERT INTO rules VALUES
    ('weapons', 'knife or gun'),
    ('alcohol', 'wine or beer'),
    ('live animals', 'cat or dog or parrot');

-- With WHERE id = 7, this looks at one photo.
CREATE VIEW flagged AS
SELECT id, category, title, rule, score
FROM listings, rules, blobsql.shows('listings', id, query) score
WHERE score >= min_score;

-- A photo that is new or unreadable has no score. It is not flagged, but it is not clean either.
CREATE VIEW unchecked AS
SELECT id, title, coalesce(reason, 'waiting') AS reason
FROM listings LEFT JOIN blobsql.failed_rows ON (collection, key) = ('listings', id::text)
WHERE photo IS NOT NULL AND NOT EXISTS (
    SELECT FROM blobsql.sources WHERE (collection, key) = ('listings', id::text)
);

-- A box round each thing that breaks a rule, for a moderator to look at.
CREATE VIEW evidence AS
SELECT key::bigint AS id, rule, label, score, x_min, y_min, x_max, y_max
FROM rules, blobsql.detect(query, min_score, collection => 'listings');

-- What each photo shows, and what is commonest in each category.
CREATE VIEW listing_tags AS
SELECT key::bigint AS id, word, score
FROM blobsql.sources, blobsql.tags(image_id)
WHERE collection = 'listings';

CREATE VIEW category_facets AS
SELECT category, word, images
FROM (SELECT category, array_agg(id::text) AS ids FROM listings GROUP BY category) categories,
    blobsql.facets('listings', keys => ids, k => 5);

-- Listings that reuse an earlier one's photo, even resized or slightly cropped. Each costs a search.
CREATE VIEW reposts AS
SELECT own.key::bigint AS id, other.key::bigint AS original, score
FROM blobsql.sources own,
    blobsql.query('like(i' || own.image_id || ')', min_score => 0.9, collection => 'listings') other
WHERE collection = 'listings' AND other.key::bigint < own.key::bigint;
