-- Scores and fuzzy logic. model/score_curve.py and language/operators.py have these formulas on arrays.

CREATE OR REPLACE FUNCTION blobsql.score(distance float8) RETURNS float8
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN exp(least(distance, 400) / -2);
COMMENT ON FUNCTION blobsql.score(float8) IS 'The similarity exp(-distance / 2), from 1 down to 0';

CREATE OR REPLACE FUNCTION blobsql.score(distance float8, middle float8, width float8) RETURNS float8
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN 1 / (1 + exp(least(greatest((distance - middle) / width, -200), 200)));
COMMENT ON FUNCTION blobsql.score(float8, float8, float8) IS
    'The similarity 1 / (1 + exp((distance - middle) / width)), which is 0.5 at the middle';

CREATE OR REPLACE FUNCTION blobsql.fraction(value float8, name text) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF value NOT BETWEEN 0 AND 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s %s is out of range', name, value), HINT = 'Use 0 to 1.';
    END IF;
    -- A product of two smaller numbers could underflow, which PostgreSQL makes an error.
    RETURN CASE WHEN value < 1e-150 THEN 0 ELSE value END;
END
$$;
COMMENT ON FUNCTION blobsql.fraction IS 'Internal: check that a value is in 0..1';

CREATE OR REPLACE FUNCTION blobsql.fuzzy_not(score float8, cutoff float8 DEFAULT 0.5) RETURNS float8
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
    SELECT c * c * (1 - s) / (c * c * (1 - s) + (1 - c) * (1 - c) * s)
    FROM blobsql.fraction(score, 'score') s, blobsql.fraction(cutoff, 'cutoff') c;
END;
COMMENT ON FUNCTION blobsql.fuzzy_not IS
    'Sugeno''s complement, which leaves the cutoff where it is; 1 - score by default';

CREATE OR REPLACE FUNCTION blobsql.and_step(state float8, score float8, weight float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN least(state, 1 - weight + blobsql.fraction(weight, 'weight') * blobsql.fraction(score, 'score'));
COMMENT ON FUNCTION blobsql.and_step(float8, float8, float8) IS 'Internal: a step of fuzzy_and';

CREATE OR REPLACE FUNCTION blobsql.and_step(state float8, score float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN blobsql.and_step(state, score, 1);
COMMENT ON FUNCTION blobsql.and_step(float8, float8) IS 'Internal: a step of fuzzy_and';

CREATE OR REPLACE FUNCTION blobsql.or_step(state float8, score float8, weight float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN greatest(state, blobsql.fraction(weight, 'weight') * blobsql.fraction(score, 'score'));
COMMENT ON FUNCTION blobsql.or_step(float8, float8, float8) IS 'Internal: a step of fuzzy_or';

CREATE OR REPLACE FUNCTION blobsql.or_step(state float8, score float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN blobsql.or_step(state, score, 1);
COMMENT ON FUNCTION blobsql.or_step(float8, float8) IS 'Internal: a step of fuzzy_or';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_and(score float8) (
    SFUNC = blobsql.and_step, STYPE = float8, COMBINEFUNC = float8smaller, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_and(float8) IS 'The least score. Skips NULL';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_and(score float8, weight float8) (
    SFUNC = blobsql.and_step, STYPE = float8, COMBINEFUNC = float8smaller, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_and(float8, float8) IS
    'The least 1 - weight * (1 - score). Skips NULL';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_or(score float8) (
    SFUNC = blobsql.or_step, STYPE = float8, COMBINEFUNC = float8larger, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_or(float8) IS 'The greatest score. Skips NULL';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_or(score float8, weight float8) (
    SFUNC = blobsql.or_step, STYPE = float8, COMBINEFUNC = float8larger, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_or(float8, float8) IS 'The greatest weight * score. Skips NULL';

-- The state is the sum of weight * ln(score), and the sum of the weights. A score of 0 adds -infinity.
CREATE OR REPLACE FUNCTION blobsql.blend_combine(a float8[], b float8[]) RETURNS float8[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN ARRAY[a[1] + b[1], a[2] + b[2]];
COMMENT ON FUNCTION blobsql.blend_combine IS 'Internal: add two states of fuzzy_blend';

CREATE OR REPLACE FUNCTION blobsql.blend_step(state float8[], score float8, weight float8)
RETURNS float8[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
    SELECT blobsql.blend_combine(
        state, ARRAY[CASE WHEN w = 0 THEN 0 WHEN s = 0 THEN '-infinity' ELSE w * ln(s) END, w]
    )
    FROM blobsql.fraction(score, 'score') s, blobsql.fraction(weight, 'weight') w;
END;
COMMENT ON FUNCTION blobsql.blend_step(float8[], float8, float8) IS 'Internal: a step of fuzzy_blend';

CREATE OR REPLACE FUNCTION blobsql.blend_step(state float8[], score float8) RETURNS float8[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN blobsql.blend_step(state, score, 1);
COMMENT ON FUNCTION blobsql.blend_step(float8[], float8) IS 'Internal: a step of fuzzy_blend';

CREATE OR REPLACE FUNCTION blobsql.blend_final(state float8[]) RETURNS float8
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN exp(state[1] / nullif(state[2], 0));
COMMENT ON FUNCTION blobsql.blend_final IS 'Internal: the result of fuzzy_blend';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_blend(score float8) (
    SFUNC = blobsql.blend_step, STYPE = float8[], INITCOND = '{0, 0}',
    COMBINEFUNC = blobsql.blend_combine, FINALFUNC = blobsql.blend_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_blend(float8) IS 'The geometric mean of the scores. Skips NULL';

CREATE OR REPLACE AGGREGATE blobsql.fuzzy_blend(score float8, weight float8) (
    SFUNC = blobsql.blend_step, STYPE = float8[], INITCOND = '{0, 0}',
    COMBINEFUNC = blobsql.blend_combine, FINALFUNC = blobsql.blend_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE blobsql.fuzzy_blend(float8, float8) IS
    'The weighted geometric mean of the scores. Skips NULL';
