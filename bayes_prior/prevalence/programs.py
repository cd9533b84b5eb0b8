"""The models of the prevalence with their data and coordinates, ready to compile and sample.

`bayes_prior.prevalence` defines coordinates, effect and pilot.
"""

from collections.abc import Sequence

import numpy as np

from bayes_prior.inference.program import LOG_LIKELIHOOD, Program, Reparameterization
from bayes_prior.prevalence.model_data import (
    FixedOddsData,
    GroupedFixedOddsData,
    HierarchyData,
    ShiftData,
    build_hierarchy_data,
)
from bayes_prior.prevalence.pilot import ClassRanks, build_fixed_pilot, build_pilot
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood

type Shapes = dict[str, tuple[int, ...]]

_START_SD = 0.3
_CONCEPT_DRIFT_PREFIXES = ("concept_drift", "slope_drift", "cell_drift", "tilt_weight")
"""The name prefixes of the variables that only labels, or a stated prior, inform."""


def build_shift_program(data: ShiftData) -> Program:
    reference_count, cell_count, class_count = data.log_probabilities.shape
    by_cell, by_class = (reference_count, cell_count), (len(data.row_counts), class_count)
    coordinates: Shapes = {
        "curve_slope": (reference_count,),
        "curve_bias_z": (reference_count, class_count - 1),
        "cell_residual": (*by_cell, class_count - 1),
        "reference_cell_share": by_cell,
    }
    outputs: Shapes = {
        "curve_slope": (reference_count,),
        "reference_log_probability": (*by_cell, class_count),
        "reference_share": by_cell,
        "prior_shift": by_class,
        LOG_LIKELIHOOD: (),
    }
    if data.confusion_alpha is not None:
        coordinates["confusion"] = outputs["confusion"] = data.confusion_alpha.shape
    effects, scales = ["prior_shift"], ["prior_shift_sd"] * (data.prior_alpha is None)
    multipliers = ["prior_shift"]
    if data.has_drift:
        effects += ["covariate_shift", "concept_drift"]
        multipliers += ["visible_drift", "concept_drift"]
        scales += ["visible_drift", "concept_drift_sd"]
        scales += ["tilt_weight"] * (data.group_steps is not None)
        coordinates |= {"slope_drift_z": (), "cell_drift_z": coordinates["cell_residual"]}
        outputs |= {
            "group_visible_drift": by_class[:1],
            "covariate_shift": by_class,
            "calibration_intercept": by_class,
            "calibration_shape": (*by_cell, class_count),
            "slope_drift": (reference_count,),
        }
    group_coordinates, group_outputs, group_scales = list_effect_shapes(data, effects, multipliers)
    scales += group_scales
    coordinates |= group_coordinates | {f"{name}_z": () for name in scales}
    prior_shapes = {}
    if not data.label_counts.any():
        coordinates.pop("concept_drift_average", None)
        if data.prior_counts is None:
            names = [name for name in coordinates if name.startswith(_CONCEPT_DRIFT_PREFIXES)]
            prior_shapes = {name: coordinates.pop(name) for name in names}
    starts = build_starts(coordinates)
    starts["curve_slope"] = (np.ones(reference_count), _START_SD / 10)
    starts["curve_bias_z"] = (starts["curve_bias_z"][0], _START_SD / 10)
    return Program(
        "prevalence.dataset_shift.build_shift_model",
        data,
        starts,
        outputs | group_outputs | dict.fromkeys([*scales, *(f"{x}_z" for x in scales)], ()),
        reparameterization=Reparameterization(
            "prevalence.reparameterization.reparameterize_shift_model", build_pilot(data)
        ),
        prior_shapes=prior_shapes,
    )


def build_fixed_program(likelihood: MixtureLikelihood, alpha: np.ndarray) -> Program:
    """Build one group's program. Coordinates are log ratios, to the largest class if K > 2."""
    data = FixedOddsData(densities=likelihood.densities, counts=likelihood.counts, alpha=alpha)
    row_count = likelihood.counts.sum()
    log_shares = np.log(np.nan_to_num(likelihood.root, nan=1) * row_count + alpha)
    spread = min(_START_SD, 3 / np.sqrt(row_count + 1))
    if len(alpha) == 2:
        starts = {"prevalence": (log_shares[1] - log_shares[0], spread)}
        outputs: Shapes = {"prevalence": (), LOG_LIKELIHOOD: ()}
        return Program("prevalence.fixed_odds.build_binary_model", data, starts, outputs)
    order = np.argsort(log_shares)
    return Program(
        "prevalence.fixed_odds.build_class_model",
        data,
        {"log_ratios": (log_shares[order[:-1]] - log_shares.max(), spread)},
        {"prevalence": (len(alpha),), LOG_LIKELIHOOD: ()},
        reparameterization=Reparameterization(
            "prevalence.reparameterization.reparameterize_simplex", ClassRanks(np.argsort(order))
        ),
    )


def build_grouped_fixed_program(
    likelihoods: Sequence[MixtureLikelihood], counts: CountTable, alpha: np.ndarray
) -> Program:
    hierarchy = build_hierarchy_data(counts, alpha, None)
    term_groups = np.repeat(np.arange(len(likelihoods)), [len(x.counts) for x in likelihoods])
    data = GroupedFixedOddsData(
        **vars(hierarchy),
        densities=np.vstack([x.densities for x in likelihoods]),
        counts=np.concatenate([x.counts for x in likelihoods]) * counts.row_inflation[term_groups],
        term_groups=term_groups,
    )
    coordinates, outputs, scales = list_effect_shapes(data, ["prior_shift"], ["prior_shift"])
    coordinates |= {f"{name}_z": () for name in scales}
    outputs |= {"class_prevalence": (len(likelihoods), len(alpha)), LOG_LIKELIHOOD: ()}
    return Program(
        "prevalence.fixed_odds.build_grouped_model",
        data,
        build_starts(coordinates),
        outputs | dict.fromkeys(scales, ()),
        reparameterization=Reparameterization(
            "prevalence.reparameterization.reparameterize_fixed_odds", build_fixed_pilot(data)
        ),
    )


def list_effect_shapes(
    data: HierarchyData, effects: list[str], multipliers: list[str]
) -> tuple[Shapes, Shapes, list[str]]:
    """The coordinates of `effects` and `multipliers`, their outputs, and their scales' names."""
    contrast_count = data.basis.shape[1]
    levels = {"group": data.group_steps, "period": data.period_steps}
    sizes = {level: len(steps) for level, steps in levels.items() if steps is not None}
    shapes: Shapes = {f"{effect}_z": (contrast_count,) for effect in effects}
    if not sizes:
        return shapes, {}, []
    shapes |= {
        f"{x}_{level}_z": (size, contrast_count) for x in effects for level, size in sizes.items()
    }
    shapes |= {f"{effect}_average": (contrast_count,) for effect in effects}
    shapes |= {f"{name}_multiplier_z": (sizes["group"],) for name in multipliers}
    scales = [f"{effect}_{level}_scale" for effect in effects for level in sizes]
    outputs: Shapes = {}
    if data.covariates is not None:
        count = data.covariates.shape[1]
        shapes |= {f"{effect}_covariate_z": (count, contrast_count) for effect in effects}
        outputs = {f"{effect}_by_covariate": (count, contrast_count + 1) for effect in effects}
    return shapes, outputs, scales + [f"{effect}_timescale" for effect in effects]


def build_starts(shapes: Shapes) -> dict[str, tuple[np.ndarray, float]]:
    return {name: (np.zeros(shape), _START_SD) for name, shape in shapes.items()}
