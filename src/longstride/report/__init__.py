"""The figures, tables, words and page frame that studies share. Nothing here trains."""
