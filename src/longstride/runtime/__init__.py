"""Trials, the run folder that stores them, and the workers that run them.

A trial is one unit of work, usually the training of one agent on one seed. A study, such as `tune`
or `compare`, decides which trials to ask for. The coordinator is the process that runs the study:
it hands trials to worker processes, and is the only process that stores their outcomes. Start with
`trial.py`, `training.py` and `runner.py`.
"""
