-- Decode colour descriptors into histograms and colour names.
-- `init` fills in the bins and the names from the Python package.

CREATE OR REPLACE VIEW blobsql.color_bins AS
SELECT * FROM (VALUES {bins}) AS bins (bin, l, a, b);
COMMENT ON VIEW blobsql.color_bins IS 'The CIELAB centre of each bin of blobs.color';

CREATE OR REPLACE FUNCTION blobsql.histogram(descriptor bytea) RETURNS real[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    shares real[] := array_fill(0, ARRAY[218]);
    total float8 := 0;
BEGIN
    FOR at IN 0 .. length(descriptor) - 3 BY 3 LOOP
        total := total + get_byte(descriptor, at + 1) + 256 * get_byte(descriptor, at + 2);
    END LOOP;
    FOR at IN 0 .. length(descriptor) - 3 BY 3 LOOP
        shares[get_byte(descriptor, at) + 1] :=
            (get_byte(descriptor, at + 1) + 256 * get_byte(descriptor, at + 2)) / total;
    END LOOP;
    RETURN shares;
END
$$;
COMMENT ON FUNCTION blobsql.histogram IS 'The 218 shares in a color or background descriptor';

CREATE OR REPLACE FUNCTION blobsql.named_shares(names bytea) RETURNS TABLE (name text, share numeric)
LANGUAGE sql IMMUTABLE PARALLEL SAFE ROWS 4
BEGIN ATOMIC
    SELECT name, get_byte(names, place::integer - 1) * 0.004
    FROM unnest(ARRAY[{names}]) WITH ORDINALITY AS colors (name, place)
    WHERE get_byte(names, place::integer - 1) > 0
    ORDER BY 2 DESC, place;
END;
COMMENT ON FUNCTION blobsql.named_shares IS 'Internal: a blob''s colour names, largest share first';
