"""Validation of user input, and its conversion to arrays."""
