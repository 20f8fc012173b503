"""Compare variants with a baseline."""
