"""Immutable results, which store numeric data and never a PyMC model.

The modules of this package use these terms:

- A *group* is a segment, a period or a pair of them. With versions of a classifier, each version
  within it is a group of its own. A fit without any of these has one group.
- A *cell* is one of about 12 ranges of scores in which the model counts rows. It is a union of
  *fine cells*, as `reference.score_cells` explains.
- A *term* is one weighted summand of the fixed-odds log likelihood, and represents many rows.
- The *root* is the total-odds estimate of the prevalence, and λ₀ is a score's relative odds.
  docs/method.md defines both, and fixed, estimated and drifting odds.
- A *band* is an array whose three rows are an estimate and its interval's lower and upper bound.
- An *axis* is a result's dimension: its groups, its classes, or the classes within each group.
- The *reported* classes are the positive class of two, or all of three or more.
- *The paper* is Tasche's The Law of Total Odds (2014). Equation and theorem numbers refer to it.
"""
