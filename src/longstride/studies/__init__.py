"""What all studies share: their settings, their plan, how one is run, and its result."""
