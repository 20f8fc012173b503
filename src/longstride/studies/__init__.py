"""What all kinds of study share: their settings, their plan, how one is run, and its result.

A study is one call of a command such as `tune`, `search`, `train` or `compare`. Its settings
(`settings.py`) are checked and turned into a plan (`plan.py`), which `launch.py` carries out by
running trials. The result (`result.py`) is then read from the run folder alone.

A variant is how an agent differs from the plain agent, which takes one primitive action at a time.
Strides are the differences that make an action last longer: macros, repeats and durations.
"""
