"""Verdicts on scores that were logged elsewhere."""
