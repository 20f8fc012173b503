"""Environments, stepped in batches: Gymnasium, Atari, Doom and the small worlds."""
