"""The `bayes-prior` command. Numerical libraries are imported only after option parsing.

A *role* is the fixed name of an input, whatever the user calls it. A file's role is its argument,
such as "population" or "reference". A column's role is its name in the parsed frame, such as
"score" or "by". A *layout* is the list of columns to read from one file. docs/command.md defines
the statistical terms.
"""

from bayes_prior.cli.entry_point import main

__all__ = ["main"]
