"""Compiling, sampling and integrating a PyMC model. Nothing here is specific to one model."""
