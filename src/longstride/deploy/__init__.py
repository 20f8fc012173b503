"""Use what a study found: wrap an environment in it, or film its agent."""
