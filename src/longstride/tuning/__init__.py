"""The main job: find a better way to train an agent, confirm it, and hand it over.

`study.py` reads from top to bottom, and calls on the other modules in turn.
"""
