"""Stable-Baselines3 as a trainer, the models that it saves, and the RL Zoo's settings."""
