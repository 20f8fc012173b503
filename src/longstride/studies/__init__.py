"""Studies decide which trials to ask for."""
