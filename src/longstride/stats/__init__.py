"""Statistics over scores, curves and episodes. Nothing here trains or reads a run folder."""
