"""Batched reading and writing of table files."""
