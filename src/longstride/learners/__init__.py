"""The learning algorithms. Only their settings can be imported without torch."""
