"""A run folder turned into figures, CSV files and one HTML page. Nothing here trains."""
