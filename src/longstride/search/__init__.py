"""Search strategies: ask/tell objects over tuples of action indices."""
