"""What a run folder shows, as plain values. A study and `load` both answer from here."""
