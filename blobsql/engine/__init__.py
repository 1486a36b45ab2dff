"""Exact top-k search: functions of a query plan and packs of arrays. Nothing here runs SQL."""
