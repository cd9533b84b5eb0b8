"""The definitions of the commands' options, from which `cli/options.py` builds the parser."""
