-- Saved and taught names. These views read tables with their owner's rights, and views with the caller's.

-- Under a policy, a name goes with the images that it was made from. Once one is gone, nothing says
-- whose it was, so the name shows only to a role that sees the whole collection. A forced policy
-- hides images from this view's owner too, who then can't tell.
CREATE OR REPLACE VIEW blobsql.examples WITH (security_barrier, check_option = local) AS
SELECT collection, name, image_id, blob, words, shared, learned, marks, marked_images
FROM blobsql.example
WHERE NOT row_security_active('blobsql.image'::regclass)
    OR image_id IS NOT NULL AND marked_images || image_id <@ ARRAY(
        SELECT shown.image_id FROM blobsql.image_descriptors shown
        WHERE shown.image_id = ANY(marked_images || example.image_id)
            AND shown.collection = example.collection
    )
    OR NOT (SELECT relforcerowsecurity FROM pg_class WHERE oid = 'blobsql.image'::regclass)
    AND EXISTS (SELECT FROM blobsql.collections WHERE collections.name = example.collection)
    AND NOT EXISTS (
        SELECT FROM blobsql.image
        WHERE image.collection = example.collection
            AND NOT EXISTS (SELECT FROM blobsql.image_descriptors shown WHERE shown.image_id = image.id)
    );
COMMENT ON VIEW blobsql.examples IS
    'What save_example() and teach() kept. Delete from it to forget a name, or set shared';
COMMENT ON COLUMN blobsql.examples.shared IS 'Whether all collections of its recipe may use the name';

CREATE OR REPLACE VIEW blobsql.shared_examples WITH (security_barrier) AS
SELECT name, blob ->> 'recipe' AS recipe,
    jsonb_build_object(
        'recipe', blob -> 'recipe', 'descriptors', blob -> 'descriptors', 'number', blob -> 'number'
    ) AS blob,
    learned
FROM blobsql.example WHERE shared;
COMMENT ON VIEW blobsql.shared_examples IS 'The names that every collection of a recipe may use';

CREATE OR REPLACE FUNCTION blobsql.guard_example() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    example record;
BEGIN
    FOR example IN SELECT OLD.* WHERE TG_OP <> 'INSERT' UNION ALL SELECT NEW.* WHERE TG_OP <> 'DELETE' LOOP
        IF example.shared OR NOT blobsql.may_change_collection(example.collection) OR EXISTS (
            SELECT FROM blobsql.image WHERE id = example.image_id AND NOT blobsql.may_change(id)
        ) THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('row-level security keeps this role from changing :%s', example.name);
        END IF;
    END LOOP;
    RETURN coalesce(NEW, OLD);
END
$$;
COMMENT ON FUNCTION blobsql.guard_example IS
    'Internal: under a policy, keep a role from sharing names, or changing those that it may only read';
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON blobsql.example
FOR EACH ROW WHEN (row_security_active('blobsql.image'::regclass))
EXECUTE FUNCTION blobsql.guard_example();
