-- Saved and taught names. Roles reach the table `example` only through the two views here.
--
-- Under row-level security, a role sees a name in any of three cases:
--
-- 1. It is the name's `owner`: the tenant that last wrote the name.
-- 2. It sees every image that the name was made from. For an image that has been removed, the
--    policies are evaluated on the copy of its row in `removed_images`.
-- 3. The policies show it the name's whole collection, whatever images that holds.
--
-- So removing an image neither takes a name from its tenant nor gives it to another.

CREATE OR REPLACE FUNCTION blobsql.example_image(collection text, image_id bigint, removed_images jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET client_min_messages = error  -- as in policies_allow()
AS $$
BEGIN
    RETURN coalesce(removed_images -> image_id::text, (
        SELECT to_jsonb(image.*) FROM blobsql.image
        WHERE id = example_image.image_id AND image.collection = example_image.collection
    ));
END
$$;
COMMENT ON FUNCTION blobsql.example_image IS
    'Internal: the row of an image that a name was made from; NULL if it is hidden or elsewhere';

-- Cases 2 and 3.
CREATE OR REPLACE FUNCTION blobsql.shows_example(
    collection text, image_id bigint, marked_images bigint[], removed_images jsonb
)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET client_min_messages = error  -- as in policies_allow()
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM unnest(marked_images || image_id) marked (id)
        WHERE NOT CASE WHEN removed_images ? marked.id::text
            THEN blobsql.policies_allow(removed_images -> marked.id::text, 'r')
            ELSE EXISTS (
                SELECT FROM blobsql.image
                WHERE image.id = marked.id AND image.collection = shows_example.collection OFFSET 0
            )
        END
    ) OR blobsql.policies_allow(jsonb_build_object('collection', collection), 'r');
END
$$;
COMMENT ON FUNCTION blobsql.shows_example IS
    'Internal: whether the policies show you all the images that a name was made from';

CREATE OR REPLACE VIEW blobsql.examples WITH (security_barrier, check_option = local) AS
SELECT collection, name, image_id, blob, words, shared, learned, marks, marked_images, owner
FROM blobsql.example
WHERE has_table_privilege('blobsql.image'::regclass, 'SELECT') AND (
    NOT blobsql.is_restricted(collection)
    OR owner = (SELECT blobsql.tenant())
    OR blobsql.shows_example(collection, image_id, marked_images, removed_images)
);
COMMENT ON VIEW blobsql.examples IS
    'What save_example() and teach() kept. Delete from it to forget a name, or set shared';
COMMENT ON COLUMN blobsql.examples.shared IS 'Whether all collections of its recipe may use the name';
COMMENT ON COLUMN blobsql.examples.owner IS 'The tenant() that last wrote the name under a policy';

CREATE OR REPLACE VIEW blobsql.shared_examples WITH (security_barrier) AS
SELECT name, blob ->> 'recipe' AS recipe,
    jsonb_build_object(
        'recipe', blob -> 'recipe', 'descriptors', blob -> 'descriptors', 'number', blob -> 'number'
    ) AS blob,
    learned
FROM blobsql.example WHERE shared;
COMMENT ON VIEW blobsql.shared_examples IS 'The names that every collection of a recipe may use';

-- A name may be changed by a role that may update its first image. Where the policies can't say
-- whose that image is, or the name has none, it may be changed by its owner.
CREATE OR REPLACE FUNCTION blobsql.may_change_example(
    collection text, image_id bigint, removed_images jsonb, owner text
)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET client_min_messages = error  -- as in policies_allow()
AS $$
DECLARE
    image jsonb := blobsql.example_image(collection, image_id, removed_images);
BEGIN
    RETURN blobsql.policies_allow(coalesce(image, jsonb_build_object('collection', collection)), 'w')
        OR (image IS NULL OR removed_images ? image_id::text)
            AND (blobsql.has_per_image_policy() OR collection = ANY(blobsql.filtered_collections()))
            AND (owner = blobsql.tenant()) IS TRUE;
END
$$;
COMMENT ON FUNCTION blobsql.may_change_example IS 'Internal: whether the policies let you change a name';

CREATE OR REPLACE FUNCTION blobsql.guard_example() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    restricted boolean := blobsql.is_restricted(coalesce(OLD.collection, NEW.collection))
        OR blobsql.is_restricted(coalesce(NEW.collection, OLD.collection));
    kept bigint[];  -- the images that the name was made from both before and after this write
    added bigint[];  -- those that only this write gives it
    allowed boolean := true;
BEGIN
    IF TG_OP <> 'DELETE' THEN
        -- Saving another blob starts a name afresh, even if its image has a removed one's id.
        IF NEW.marks IS NOT NULL OR NEW.blob = OLD.blob THEN
            kept := ARRAY(
                SELECT unnest(NEW.marked_images || NEW.image_id)
                INTERSECT SELECT unnest(OLD.marked_images || OLD.image_id)
            );
        END IF;
        added := array_remove(ARRAY(
            SELECT unnest(NEW.marked_images || NEW.image_id) EXCEPT SELECT unnest(kept)
        ), NULL);
        NEW.removed_images := (
            SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(NEW.removed_images)
            WHERE key::bigint = ANY(kept)
        );
        IF restricted AND TG_OP = 'UPDATE' AND OLD.image_id IS NULL AND NEW.image_id IS NULL THEN
            NEW.owner := OLD.owner;  -- who has no image through which to see the name
        ELSIF restricted THEN
            NEW.owner := blobsql.tenant();
        ELSIF NEW.owner = OLD.owner AND added <> '{}' THEN
            NEW.owner := NULL;  -- who may not be allowed to see the added images
        END IF;
    END IF;

    IF restricted AND TG_OP <> 'INSERT' THEN
        allowed := NOT OLD.shared
            AND blobsql.may_change_example(OLD.collection, OLD.image_id, OLD.removed_images, OLD.owner);
    END IF;
    IF restricted AND TG_OP <> 'DELETE' THEN
        allowed := allowed AND NOT NEW.shared
            AND blobsql.may_change_example(NEW.collection, NEW.image_id, NEW.removed_images, NEW.owner)
            AND (NEW.collection = OLD.collection OR blobsql.may_change_collection(NEW.collection))
            AND added <@ ARRAY(SELECT id FROM blobsql.image WHERE id = ANY(added));
    END IF;
    IF allowed IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'row-level security keeps this role from changing :%s', coalesce(OLD.name, NEW.name)
        );
    END IF;
    RETURN coalesce(NEW, OLD);
END
$$;
COMMENT ON FUNCTION blobsql.guard_example IS
    'Internal: record a name''s owner, and refuse a write that the policies don''t allow';
CREATE OR REPLACE TRIGGER guard
BEFORE INSERT OR DELETE
    OR UPDATE OF collection, name, image_id, blob, words, shared, learned, marks, marked_images, owner
ON blobsql.example FOR EACH ROW EXECUTE FUNCTION blobsql.guard_example();

-- The copy has no id. A policy that looks an id up in a table of permissions finds no row there
-- once the image is gone, and might take that to mean that the image is public.
CREATE OR REPLACE FUNCTION blobsql.copy_removed_images() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
BEGIN
    EXECUTE format(
        $update$
        UPDATE blobsql.example SET removed_images = copies.images || removed_images
        FROM (
            SELECT named.collection, named.name,
                jsonb_object_agg(image.id, to_jsonb(image.*) - 'id') AS images
            FROM blobsql.example named, unnest(named.marked_images || named.image_id) marked (id), %s image
            WHERE (image.id, image.collection) = (marked.id, named.collection)
            GROUP BY 1, 2
        ) copies
        WHERE (example.collection, example.name) = (copies.collection, copies.name)
        $update$,
        CASE TG_OP WHEN 'TRUNCATE' THEN 'blobsql.image' ELSE 'removed' END
    );
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION blobsql.copy_removed_images IS
    'Internal: give each name a copy of the rows of its images that are being removed';
REVOKE EXECUTE ON FUNCTION blobsql.copy_removed_images FROM PUBLIC;

DO $$
BEGIN
    -- Citus has no row-level security. Replacing a trigger would wait for every writer of its table.
    IF to_regclass('blobsql.shard') IS NULL AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE (tgrelid, tgname) = ('blobsql.image'::regclass, 'examples_delete')
    ) THEN
        CREATE TRIGGER examples_delete AFTER DELETE ON blobsql.image REFERENCING OLD TABLE removed
        EXECUTE FUNCTION blobsql.copy_removed_images();
        CREATE TRIGGER examples_truncate BEFORE TRUNCATE ON blobsql.image
        EXECUTE FUNCTION blobsql.copy_removed_images();
    END IF;
END
$$;
