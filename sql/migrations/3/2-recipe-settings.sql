-- A collection stores the settings behind its descriptors and scores. These are the values that the
-- program held for version 1 of each recipe. A calibration is little-endian float32 in base64, and
-- belongs to the one projection ("frame") that was shipped.
--
-- The text is spliced, because jsonb would reorder the recipe's features.

UPDATE blobsql.collection
SET recipe = (
    regexp_replace(recipe::text, '}\s*$', ', "settings": ')
    || (released.settings || jsonb_build_object('calibration', CASE
        WHEN recipe -> 'model' ->> 'frame' = released.frame THEN released.calibration
    END))::text
    || '}'
)::json
FROM (
    VALUES
        (
            'objects',
            '{
                "prompts": {"model": "a photo of a {}.", "detector": "{}"},
                "agreement": [0.3, 0.55],
                "adaptive_patches": false,
                "box_voting": false,
                "detector_weight": [1.8, 0.72],
                "model_weight": [0.7, 1.3],
                "scene_weight": [0.5, 0.2],
                "halfway_area": 0.01,
                "pull": {"weights": [0.2, 0.2], "sharpness": 30, "halfway_confidence": 0},
                "surface_pull": null,
                "explaining_away": null,
                "phrase_curve": [1.1, 0.123],
                "example_curve": [0.86, 0.173],
                "generality": {"cosines": [0, 0.23], "scales": [1, 0.36]},
                "scene_prompts": {"model": "{}"},
                "scene_centring": 1,
                "scene_curve": [1.5, 0.34]
            }'::jsonb,
            '4a29f6a91350cb4fe09122772a0f2f9c',
            'deShPchSjDwHatk9dwOku3JGY7yphZo9DISaPbHE072um8m9K0/SPWhsjr0BDBC+lNfMvC1QBLyIiv+977m2'
            'vSG4gL6ZkEW+vDf5O8urBz5FCXC+EBsqvoG7ADwFLDS8I2YxPbIvIL1JCaK9cm2sveOL+TwikUI98k00vXIu'
            '3b3Ga9O8GR5Gu0DcEz1HgsG9YX8JvlIzzzyqdq88JYxmPRFmnr3Uy8a9XGcxvFqtNb1e4lK8eM8PvoXokzwB'
            'D8C9m3MkPeTnwb1ZSsa823S0PJ1bSL3GWDq8bCBLvKV/bb0KHZG914GZvT6lAL3kYqA9BFbEveXfpzzOm/o8'
            '2l2cPbDdajz17MQ8IdxYvIibDD0F0ok9TMxNPIhrzbxRanC9fw6HvXYlJD2q2YO9zX5qPccE3r1UY6s9sSyA'
            'PIBqmLzQizK9LjmDvZpz/bxIbkq99mtaOku/4TssSBm98B/Au7zciT1r0ui7QGZOvS87fT1MY6k8/iqMPd4C'
            'tzwZzdc8qtfivG4PsrxfA2i9sWXSPSVsvTv9T548DgMsvDmjLL0chDA9JW0bPdc1izyu8ti8RdbvPHf1l7wV'
            'v0A7TdKbvGfU0Dw5UFg92BDvvXiy4LufnKQ9zWYvvY5agL20GZA9IG6HPcETBj3cy5+9WGOEPMsN2LwrOIA9'
            '3/51PQjcE73EVRE9ca2RvWVglDzCoxM9tHzpPIqgE724cIu9eTPbPV324zxgc1K9u1+EPBAohj3Pjhq9rGqo'
            'PXjMlzygpJ4837bYvAlFTTyy7Js92A4aOwmjgjyVXEU9fEUJPQYR0TzwSjO831ERvvJ6N75/L4E9lzmuvJyX'
            'jb0/gia+LA73PM6yLL255oU7D7wEvdcDsj2uSkE85+aYPeegQbzeOo69I6QKvW6OaTxqOH87FJEbveLYbb2S'
            'QJi7g5vevDcs0L3eaQe9mN11vMfzsD2GgB88NXvOPLqmkD27m8S8YaIrPaoBVb3RPSY8JDA2vQ7dAr0OZAI9'
            'd4C3PZmjkD3itDy9bjT2vJ44ZD36lVu+PiM6u0eiM7198Gq92ukyPf6KTj0qMz+99yMTPS7HHL0ydeE8OYy8'
            'PKQoG7wtt5I9v8NVO18NMzysWvO8cW8AvqFd071lfWo875ghvNDpuD3yUZs8kg8TPb0+D7z4+MC88lflOsQr'
            'ILsecZc9zRspPO9fnrw32R68M0l8vKrlf73sCW88ncuQPIuIeDxx2FI9ncEcu7hRorwR+3K8pxJVvO59bDy3'
            'VUW80uN/O1/OHT3X4zw8jgucvcdSvbzDQJO9FdsKPEvz07yOCIQ8sw+gO3CNKL2ano+9i8IJvbxzhDtGhfk8'
            'ZhRhvbu1Xj1lwdE8NEH4vA=='
        ),
        (
            'semantic',
            '{
                "focus": 3,
                "smoothing": {"near": 0.3, "pull": 2.5, "half_pull": 2.0},
                "scene_share": 0.22,
                "scene_dimensions": 64,
                "middles": [0.76, 0.44],
                "widths": [0.05, 0.1],
                "kind_range": [0.4, 0.75]
            }',
            'd36d68cc8a527a703dcbce5d79e7dfab',
            'vajwPY6F4r4v1xq+WjNtPzEePj7/HCM+Daf3PUzGUz04Fcu9KRjbvpbykz4ffzY+8zdfvrmWhz7ZL8G+vXUk'
            'PSBSAL9vnvk9lEGRPDzuZj5X1So+/b69PUCvuD2EqC29Bg3yPZOvnD5nytM+9cmTvVJhnT1fhB07/bQOvnpd'
            'Gj2mgtO98kXZPLoKyj2hKoM+6pI4Pi9fMT5qNYy+wFnevPPS9Ly6Y6K+C9ftvRcnSD3IxtI93yVFPhjQ17y5'
            'jTG+5zr1PIJSr726b9W9Y4LzOyalSj4gOpm8+Ek8PoAqebzLbT0+xg6zvFy+ib2oAGS9by2Au+9C6T2cVq+9'
            'DzLPvcsCCb4e2wm9640cPtHbcD3fOIS9neoOvd0GGL3HZr68OtfuvJ3DJj35Ose8ZekWPeH/Vb2UyxU+2u/x'
            'vCpdZ71926a9N3vWvAt8VjyLDR++J1VbPgzeIr6O9km+M3HGPUiCjbihgpK97fLyvVVpPj3Eere8N/m7PZ/D'
            'ej0xPwg++m7RvORajzyYvSC+EZyZvb4EQL4gloM9oS7CueL40j1JLMS8Ur2EvrneGz0oGCK9RUQhvZ2xPr5M'
            'bOq7YjfMvauRr7yVJqG9EqCGvVnxVr24/Ly90jdHvT8J5z2C+lm9Xju6PIC+Ij46NrS8uAl0vsJEjL1enyu9'
            'ywbSPZt21r1iLSy+le2AvQkJMT7hKoU967mJvVwJM7z81gq9tUTPvIv2nrxRRtM9RgGUvU+Bgr3bRHu8eFe9'
            'PWMipzuf5mK9PHqfPRPC5z0KvzE9+PeZvdgXC75C80m9tikTvDTdv71XrWm9erv4vEV8fz2z2hi+Z3MlPfLg'
            'NDws1iE+it5AvaCDCT5GLLi9TNJXvaa3Ar623j6+AszyPZEgwT3RXyo8EMg5vvxAP715oCS9RKPuvcwXOr3Q'
            '3wU+SLmnve1Q6DwkUqu9dqSBvaDzCb1tneu9GkdsPeCZfT3CqIE7fu1yPGwpOTyTG/u8RCeOPWXlbLx6kVa9'
            'j71/vSiJkTzYMg2++7cLPw=='
        )
) AS released (recipe_name, settings, frame, calibration)
WHERE recipe ->> 'name' = released.recipe_name AND recipe -> 'settings' IS NULL;
