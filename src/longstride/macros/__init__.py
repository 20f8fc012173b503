"""Parse, store, play and analyse macros, which are fixed sequences of primitive actions."""
