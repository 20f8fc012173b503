"""What a trial's key can't show of the user's code and data, for a check before any reuse."""
