"""Use a study's outcome: load its agent, film that agent, or wrap an environment as advised."""
