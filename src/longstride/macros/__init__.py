"""What a macro is, how it is written down, and how it is played."""
