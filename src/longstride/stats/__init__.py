"""Statistics over scores, learning curves and episodes, and readers of users' tables and logs.

Nothing in this package trains an agent or reads a run folder.
"""
