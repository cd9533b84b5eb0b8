"""Opening a saved result."""

import os
from collections.abc import Mapping
from typing import Any

from bayes_prior.inference.quadrature import Grid
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.inputs.priors import BetaPrior
from bayes_prior.migration import read_old_result
from bayes_prior.prevalence.draws import CellDraws
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.ratings.long_run import LongRunAverage
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.ratings.vasicek import VasicekCorrelations
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.combiner import ColumnEncoder, ScoreCombiner
from bayes_prior.reference.count_table import CountTable, Covariates, Ratings, ReferenceCells
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.grade_curves import MasterScaleCells, ZeroDefaultCurve
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.population_rows import LabelPositions
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.scales import GivenOdds, GradeCells, RankCells
from bayes_prior.reference.terms import Terms
from bayes_prior.results import encoding, storage
from bayes_prior.results.axis import Axis, ClassAxis, CrossedAxis
from bayes_prior.results.check import Check
from bayes_prior.results.datatree import Observed
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.migrated_rows import (
    ClassComposition,
    MigratedRows,
    SampledCurve,
    ShiftedCurve,
)
from bayes_prior.results.point import TotalOdds, TotalProbability
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.provenance import Audit
from bayes_prior.results.schema import FORMAT, RECORD_TYPES

CLASSES: dict[str, type] = {
    record_class.__name__: record_class
    for record_class in (
        *(Posterior, Calibration, Forecast, Backtest, Validation),
        *(Check, Audit, Distribution, Grid, Axis, CrossedAxis, ClassAxis, Exposure),
        *(Reference, GivenOdds, Curve, ZeroDefaultCurve, ClassOdds, ScoreCombiner, ColumnEncoder),
        *(RankCells, GradeCells, MasterScaleCells),
        *(BetaPrior, DriftPrior, CountTable, ReferenceCells, CellDraws, MixtureLikelihood, Terms),
        *(Observed, Covariates, Ratings, TotalOdds, TotalProbability, LabelPositions),
        *(MigratedRows, SampledCurve, ShiftedCurve, ClassComposition),
        *(RatingHistory, MasterScale, LongRunAverage, Migrations, VasicekCorrelations),
    )
}
"""The only classes that a file can instantiate."""


def load(path: str | os.PathLike[str]) -> Any:
    """Open a result written by its `save` method. Neither the data nor PyMC is needed."""
    with storage.open_result(path) as (version, group):
        read_result = encoding.read_group if version == FORMAT else read_old_result
        return read_result(group, build_record)


def build_record(stored_type: str, values: Mapping[str, Any]) -> Any:
    """Instantiate a record of `schema.RECORD_TYPES` from its `values` by stored name."""
    record_type = RECORD_TYPES[stored_type]
    names = record_type.field_names | {name: name for name in record_type.inherited}
    return CLASSES[record_type.class_name](**{names[name]: x for name, x in values.items()})
