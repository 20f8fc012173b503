"""The studies other than `tune`: search, compare, train, behavior and verdict.

Each has three functions, which `dispatch` calls. `plan` checks the study's settings and says which
trials to run, `read` builds the result from the run folder, and `page` builds the report.
"""
