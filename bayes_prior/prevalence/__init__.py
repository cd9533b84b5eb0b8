"""The models of the prevalence, and what is computed from their draws.

The docstring of `bayes_prior.reference` defines cell, group, term, root and the other words for the
data. "The card", models/dataset_shift/README.md, defines the symbols, and the equations that have
whole numbers, such as (5). Numbers such as (3.1) refer to Tasche's paper. This package adds:

effect
    A prior shift δ, a tilt b or a concept drift, in log odds.
tilt
    Covariate shift along the score: each cell's share of the rows is multiplied by exp(b z).
visible drift
    τ, the relative error of a typical cell's share that no prior shift explains.
contrast
    One of the K - 1 free coordinates of an effect on K classes. See `model_data.build_basis`.
level
    In the hierarchy of effects, the part that varies by group, or the part that varies by period.
reference axis
    An axis with an entry for each segment or version that has its own reference, or else one entry.
realised share
    A class's share of the given rows. The prevalence is that of the distribution they came from.
coordinates
    The unconstrained variables that NUTS samples, from which the model's variables are computed.
pilot
    Rough estimates, computed before sampling, that centre and scale the coordinates.
"""
