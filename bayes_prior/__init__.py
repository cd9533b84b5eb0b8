"""Bayesian prevalence and recalibrated probabilities by the law of total odds."""

import importlib
from typing import TYPE_CHECKING

from bayes_prior.errors import InputError
from bayes_prior.renderers import RENDERERS

if TYPE_CHECKING:
    from bayes_prior import plots as plots
    from bayes_prior.datasets import example
    from bayes_prior.estimation import build_model, estimate
    from bayes_prior.loading import load
    from bayes_prior.point_estimates import total_odds, total_probability
    from bayes_prior.prevalence.priors import DriftPrior
    from bayes_prior.ratings.backtest import backtest
    from bayes_prior.ratings.calibrate import calibrate
    from bayes_prior.ratings.calibration_result import Calibration
    from bayes_prior.ratings.forecast import forecast
    from bayes_prior.ratings.forecast_result import Backtest, Forecast
    from bayes_prior.ratings.migrations import Migrations, compute_migrations
    from bayes_prior.ratings.validate import validate
    from bayes_prior.ratings.validation_result import Validation
    from bayes_prior.reference.reference import Reference
    from bayes_prior.results.check import Check
    from bayes_prior.results.point import TotalOdds
    from bayes_prior.results.posterior import Posterior

__all__ = [
    "Backtest",
    "Calibration",
    "Check",
    "DriftPrior",
    "Forecast",
    "InputError",
    "Migrations",
    "Posterior",
    "Reference",
    "TotalOdds",
    "Validation",
    "backtest",
    "build_model",
    "calibrate",
    "compute_migrations",
    "estimate",
    "example",
    "forecast",
    "load",
    "total_odds",
    "total_probability",
    "validate",
]

# Names are imported at first use, so that importing the package and --help are fast.
_MODULES_BY_NAME = {
    "Backtest": "ratings.forecast_result",
    "Calibration": "ratings.calibration_result",
    "Check": "results.check",
    "DriftPrior": "prevalence.priors",
    "Forecast": "ratings.forecast_result",
    "Migrations": "ratings.migrations",
    "Posterior": "results.posterior",
    "Reference": "reference.reference",
    "TotalOdds": "results.point",
    "Validation": "ratings.validation_result",
    "backtest": "ratings.backtest",
    "build_model": "estimation",
    "calibrate": "ratings.calibrate",
    "compute_migrations": "ratings.migrations",
    "estimate": "estimation",
    "example": "datasets",
    "forecast": "ratings.forecast",
    "load": "loading",
    "total_odds": "point_estimates",
    "total_probability": "point_estimates",
    "validate": "ratings.validate",
}


def _write_report(*args: object, **options: object) -> None:
    importlib.import_module(f"{__name__}.report").write_report(*args, **options)


RENDERERS["report"] = _write_report


def __getattr__(name: str) -> object:
    if name in _MODULES_BY_NAME:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
    if name == "plots":
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("bayes-prior")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "plots"]
