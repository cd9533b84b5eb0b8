"""Calibration, forecasting and validation of probability of default (PD) curves.

docs/ratings.md defines the credit terms. The *reference* is the development sample, and the
*population* is the application portfolio. A *profile* is the obligor count in each grade, and a
*band* is an array whose rows are an estimate and its bounds. The modules `cycle_*` are the model of
`forecast`. Equation numbers such as (2.14) are those of Tasche's "The Law of Total Odds".
"""
