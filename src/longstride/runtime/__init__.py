"""Trials, the run folder that stores them, and the workers that run them."""
