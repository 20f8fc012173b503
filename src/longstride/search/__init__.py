"""Search for good macros, with strategies that propose macros and are told their scores."""
