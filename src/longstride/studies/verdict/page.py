"""Logged scores have the report of a comparison."""

from longstride.studies.compare.page import page

__all__ = ["page"]
