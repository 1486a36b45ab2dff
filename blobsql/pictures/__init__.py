"""From files, bytes and arrays to upright sRGB pictures at working size."""
