"""Find the variant that makes an agent learn faster, confirm it, and hand it over."""
