"""The figures, tables, wording and HTML page that the reports of all studies share.

Nothing here trains. frame.py writes a whole report, and is the place to start reading.
"""
