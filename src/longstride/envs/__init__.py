"""Make, check and preprocess environments, and step them in batches.

`catalog.py` turns the name that a user gives into an `Environment`, which describes the environment
as data. `Environment.open` returns a `Batch` of running copies, whose protocol is in `batch.py`.
The kinds of environment are Gymnasium's, envpool's, Atari, Doom and the small built-in worlds.
"""
