"""Analyse how trained policies behave under explorers."""
