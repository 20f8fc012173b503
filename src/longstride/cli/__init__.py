"""The `longstride` command line. main.py defines the commands, and actions.py carries them out."""
