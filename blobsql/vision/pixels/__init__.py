"""Per-pixel features: CIELAB colour, colour bin, colour name and texture."""
