"""Exact search over packs of arrays: pure functions of a plan and packs, with no SQL."""
