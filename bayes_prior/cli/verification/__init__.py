"""The command `verify`, which checks a saved result against its files and recomputes it."""
