"""Explorers: when to leave the greedy policy, for how long, and what to do meanwhile."""
