"""The papers' experiments and their parts: search, compare, train, behavior and verdict."""
