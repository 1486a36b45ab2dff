-- Format 1 took any offset from a camera, and one that no time zone has breaks a cast to timestamp.
UPDATE blobsql.image  -- Citus refuses to_jsonb() here
SET meta = jsonb_set(meta, '{taken}', ('"' || left(meta ->> 'taken', 19) || '"')::jsonb)
WHERE meta ->> 'taken' ~ '^[0-9-]{10}T[0-9:]{8}[+-](1[5-9]|2[0-9]):[0-9:]+$';

-- It also took the zeros of a receiver without a fix for a place.
UPDATE blobsql.image SET meta = meta - 'gps'
WHERE meta -> 'gps' = '{"latitude": 0, "longitude": 0}';
