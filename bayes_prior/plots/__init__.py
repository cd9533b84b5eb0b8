"""Plots of results. Each takes a result and optional Matplotlib axes, and returns the axes."""

from bayes_prior.caches import redirect_unwritable_home

with redirect_unwritable_home():
    from bayes_prior.plots.heat_map import migrations
    from bayes_prior.plots.prevalence import posterior, total_odds
    from bayes_prior.plots.ranks import rank_segments
    from bayes_prior.plots.scores import curve, mixture, pooled_roc
    from bayes_prior.plots.time_series import backtest, changes, forecast, long_run, periods

__all__ = [
    "backtest",
    "changes",
    "curve",
    "forecast",
    "long_run",
    "migrations",
    "mixture",
    "periods",
    "pooled_roc",
    "posterior",
    "rank_segments",
    "total_odds",
]
