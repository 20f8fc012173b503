"""The Trainer protocol, the evaluator of policies, and one file for each algorithm."""
