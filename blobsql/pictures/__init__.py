"""Decode files, bytes and arrays into upright sRGB pictures, and read their metadata."""
