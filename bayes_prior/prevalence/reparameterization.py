"""The sampler's coordinates for the models of the prevalence. They change no posterior.

Each public function maps `coordinates` to the values of a model's variables, and returns those with
the log Jacobian. `standardization` explains the method, and `bayes_prior.prevalence` defines
effect, tilt, contrast, level and pilot.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import Tensor
from bayes_prior.prevalence import equations, priors
from bayes_prior.prevalence.equations import normalize_weights
from bayes_prior.prevalence.hierarchy import convert_contrasts, limit_scale, subtract_commonest
from bayes_prior.prevalence.pilot import ClassRanks, Pilot, ShiftPilot
from bayes_prior.prevalence.standardization import TINY, Measurement, Transform

_BASE_PREVALENCE_SD = 2.0
"""Approximates the standard deviation of a Dirichlet prior's log odds."""


def reparameterize_simplex(
    model: pm.Model, ranks: ClassRanks, coordinates: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """Use log ratios to the commonest class. Ratios to a rare class would all share its error."""
    transform = Transform(model, coordinates)
    logits = pt.concatenate([coordinates["log_ratios"], pt.zeros(1)])
    transform.set_simplex("prevalence", logits[ranks.class_ranks])
    return transform.get_result()


def reparameterize_fixed_odds(
    model: pm.Model, pilot: ShiftPilot, coordinates: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """Coordinates for `build_grouped_model`."""
    transform = Transform(model, coordinates)
    precision = pilot.shift_information * pilot.group_sizes[:, None]
    measurement = Measurement(pilot.shift_estimates, precision, pilot.base_log_odds)
    common, _ = transform.standardize_effect("prior_shift", _BASE_PREVALENCE_SD, measurement)
    transform.set_simplex("base_prevalence", convert_contrasts(common, transform.data))
    return transform.get_result()


def reparameterize_shift_model(
    model: pm.Model, pilot: Pilot, coordinates: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """Coordinates for `build_shift_model`. Each group's `cell_share` is integrated out."""
    transform = Transform(model, coordinates)
    data, has_drift = transform.data, "visible_drift" in model.named_vars
    _standardize_curve(transform, pilot)
    logits, labels = transform.evaluate_variable("reference_logits"), None
    stated_shifts = subtract_commonest(data.class_log_ratios, data)
    if pilot.label_estimates is not None:
        offsets = subtract_commonest(data.label_offsets, data)
        expected = (logits + stated_shifts[:, None])[data.label_references, data.label_cells]
        expected += coordinates["curve_slope"][data.label_references, None] * offsets
        residuals = pilot.label_estimates - transform.convert_classes(expected)
        labels = Measurement(residuals, pilot.label_precisions)
    if (counts := pilot.confusion_counts) is not None:
        transform.standardize_simplex("confusion", counts, counts)

    row_variance = 1 / pilot.group_sizes
    if has_drift:
        group_tau = transform.evaluate_variable("group_visible_drift")
        row_variance += 1 / equations.compute_concentration(data.cell_counts, group_tau)
    common, shift = _standardize_prior_shift(transform, pilot, logits, row_variance, labels)
    shift += pt.zeros_like(pilot.shift_estimates)
    if "base_prevalence" in model.named_vars:  # It is set last, and `prior_shift` depends on it.
        class_shift = convert_contrasts(shift, data) + stated_shifts[data.reference_indices]
    else:  # The same value, but in the model's own expression, so that the tape computes it once.
        class_shift = transform.evaluate_variable("prior_shift")
    q0 = normalize_weights(pt.exp(logits))[data.reference_indices]
    ratios = equations.compute_density_ratios(pt, q0, class_shift, None, None)
    if has_drift:
        common_tilt, tilt = _standardize_tilt(transform, pilot, row_variance, ratios)
        class_tilt = transform.evaluate_variable("covariate_shift")
        ratios = equations.compute_density_ratios(
            pt, q0, class_shift, class_tilt, data.tilt_features
        )
        if labels:
            labels = labels.subtract_effect(shift[data.label_groups])
            _standardize_concept_drift(transform, labels, tilt - common_tilt)
    _standardize_cell_shares(transform, pilot, row_variance, ratios)
    if "base_prevalence" in model.named_vars:
        log_p0 = pt.log(transform.evaluate_variable("reference_prevalence"))
        transform.set_simplex("base_prevalence", log_p0 + convert_contrasts(common, data))
    return transform.get_result()


def _standardize_curve(transform: Transform, pilot: Pilot) -> None:
    data, coordinates = transform.data, transform.coordinates
    log_odds = transform.convert_classes(data.log_probabilities)
    curve = coordinates["curve_slope"][:, None, None] * log_odds
    curve += data.bias_sd * coordinates["curve_bias_z"][:, None, :]
    measurement = Measurement(pilot.reference_estimates, pilot.reference_precisions)
    contrasts = transform.standardize_normal(
        "cell_residual",
        pilot.residual_sds[..., None],
        measurement.subtract_effect(data.is_on_curve[..., None] * curve),
    )
    logits = convert_contrasts(contrasts / data.residual_scales[..., None], data)
    transform.set_simplex("cell_residual", logits)


def _sum_group_variances(transform: Transform, name: str) -> Tensor:
    """Return the variance that the levels of the hierarchy add to each group's effect `name`."""
    variances = [transform.get_level_prior(f"{name}_{x}")[0] ** 2 for x in transform.levels]
    return sum(variances[:1]) + sum(by_period[0] for by_period in variances[1:])


def _standardize_prior_shift(
    transform: Transform,
    pilot: Pilot,
    logits: Tensor,
    row_variance: Tensor,
    labels: Measurement | None,
) -> tuple[Tensor, Tensor]:
    data, information = transform.data, pilot.shift_information
    row_variance, contrast_count = row_variance + pilot.reference_variances, information.shape[1]
    shared_variance: Tensor = pilot.shift_shared_variance
    tilt_variance = 0
    labels = labels and labels.pool_by_index(data.label_groups, information.shape[0])
    if "visible_drift" in transform.model.named_vars:
        # Prior shift is confounded with tilt in the rows, and with concept drift in the labels.
        common_variance = transform.evaluate_variable("covariate_shift_sd") ** 2
        if transform.levels:
            tilt_variance = _sum_group_variances(transform, "covariate_shift")
            shared_variance += common_variance / contrast_count / information.mean(axis=0)
        else:
            tilt_variance = common_variance
        labels = labels and labels.add_variance(
            transform.evaluate_variable("concept_drift_sd") ** 2
            + _sum_group_variances(transform, "concept_drift")
        )
    precision = information / (row_variance[:, None] + tilt_variance / contrast_count)
    rows = Measurement(pilot.shift_estimates, precision, pilot.base_log_odds)
    if not transform.levels:  # The labels do not share the reference's error.
        rows, shared_variance = rows.add_variance(shared_variance), 0
    sd = _BASE_PREVALENCE_SD
    if "prior_shift_sd" in transform.model.named_vars:
        sd = limit_scale(transform.evaluate_variable("prior_shift_sd"), priors.MAX_PRIOR_SHIFT_SD)
    link = _MixtureLink(transform, pilot, logits, row_variance[:, None], tilt_variance, labels)
    measurement = rows.combine_with(labels)
    return transform.standardize_effect("prior_shift", sd, measurement, shared_variance, link)


@dataclass(frozen=True)
class _MixtureLink:
    """Relates the groups' prior shifts to their average, with their tilts integrated out.

    Cell shares are linear in the prevalence, so the rows fix differences of prevalences. In log
    odds those are large where the average is near 0 or 1.
    """

    transform: Transform
    pilot: Pilot
    logits: Tensor
    row_variance: Tensor
    tilt_variance: Tensor
    labels: Measurement | None

    def _compute_probabilities(self, average: Tensor) -> Tensor:
        """Return q at the prior shift `average`, by reference, cell and class."""
        data = self.transform.data
        shifts = convert_contrasts(average + self.pilot.reference_offsets, data)
        shifts += subtract_commonest(data.class_log_ratios, data)
        return normalize_weights(pt.exp(self.logits) * pt.exp(shifts)[:, None, :])

    def _regress_differences(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's log likelihood gradient and precision, at the prior shift that gives `q`."""
        pilot = self.pilot
        indices, weights = self.transform.data.reference_indices, pilot.pooled_shares[..., None]
        features = self.transform.convert_classes(q) / 2
        features -= (weights * features).sum(axis=1, keepdims=True)

        def compute_gradients(features: Tensor) -> Tensor:
            return (pilot.share_differences[..., None] * features[indices]).sum(axis=1)

        def compute_information(first: Tensor, second: Tensor) -> Tensor:
            return (weights * first * second).sum(axis=1)[indices]

        gradients = compute_gradients(features)
        information = compute_information(features, features)
        if (tilts := pilot.tilt_contrasts) is not None:
            cross = compute_information(features, tilts)
            tilt_precision = self.row_variance / self.tilt_variance
            gain = cross / (tilt_precision + compute_information(tilts, tilts))
            gradients = gradients - gain * compute_gradients(tilts)
            information = information - gain * cross
        return gradients / self.row_variance, information / self.row_variance

    def measure_differences(self, average: Tensor) -> Measurement:
        """Measure each group's prior shift minus `average`."""
        data, q = self.transform.data, self._compute_probabilities(average)
        prevalence = (self.pilot.pooled_shares[..., None] * q).sum(axis=1)[data.reference_indices]
        gradients, precision = self._regress_differences(q)
        # A step that is within its standard error of 0 is shrunk towards it.
        steps = gradients / (precision + 1 / (1 + gradients**2 / (precision + TINY)))
        steps = convert_contrasts(steps, data)
        ratios = 1 + steps - (prevalence * steps).sum(axis=-1, keepdims=True)
        # The ratio of the prevalences is kept above 0, by about its standard error.
        floors = 4 / (precision.mean(axis=-1, keepdims=True) + 25)
        log_ratios = pt.log((ratios + pt.sqrt(ratios**2 + floors)) / 2)
        precision *= pt.exp((log_ratios[..., None] * (8 * data.basis**2)).sum(axis=-2))
        mean = self.transform.convert_classes(log_ratios)
        mean += self.pilot.reference_offsets[data.reference_indices]
        rows = Measurement(mean, precision, self.pilot.base_log_odds + average)
        return rows.combine_with(self.labels and self.labels.subtract_effect(average))

    def measure_average(self, average: Tensor, deviations: Tensor) -> Measurement:
        """The shift of the pooled prevalence minus `average`, and each group's precision there.

        `average` plus that offset, and the precision, depend only on the groups' shifts.
        """
        data, sizes = self.transform.data, self.pilot.group_sizes[:, None]
        offsets = self.pilot.reference_offsets[data.reference_indices]
        ratios = pt.exp(convert_contrasts(deviations - offsets, data))
        shares = self.transform.evaluate_variable("reference_share")[..., None]
        sample = (shares * normalize_weights(pt.exp(self.logits))).sum(axis=1)
        stated = (sample * pt.exp(data.class_log_ratios)).sum(axis=0)
        prevalence = normalize_weights(stated * pt.exp(convert_contrasts(average, data)))
        weights = sizes / (prevalence * ratios).sum(axis=-1, keepdims=True)
        offset = self.transform.convert_classes(pt.log((weights * ratios).sum(axis=0)))
        precision = self._regress_differences(self._compute_probabilities(average + offset))[1]
        return Measurement(offset, precision + (self.labels.precision if self.labels else 0))


def _standardize_tilt(
    transform: Transform, pilot: Pilot, row_variance: Tensor, ratios: Tensor
) -> tuple[Tensor, Tensor]:
    data, information = transform.data, pilot.tilt_information
    log_ratios = pilot.log_row_shares - pt.log(pilot.pilot_shares[data.reference_indices])
    mean = (pilot.tilt_projection * log_ratios[..., None]).sum(axis=1)
    mean -= (pilot.tilt_projection * pt.log(ratios)[..., None]).sum(axis=1)
    return transform.standardize_effect(
        "covariate_shift",
        transform.evaluate_variable("covariate_shift_sd"),
        Measurement(mean, information / row_variance[:, None]),
        1 / (data.reference_counts.sum() * information.mean(axis=0) + 1e-9),
    )


def _standardize_concept_drift(
    transform: Transform, labels: Measurement, group_tilt: Tensor
) -> None:
    data, precisions = transform.data, labels.precision
    sd, groups = transform.evaluate_variable("concept_drift_sd"), data.label_groups
    cell_sd, group_count = priors.CELL_DRIFT_RATIO * sd, data.row_counts.shape[0]
    features = data.slope_features[data.label_references, data.label_cells] + data.label_offsets
    features = transform.convert_classes(features) / data.slope_units[data.label_references, None]
    centred = (
        features - Measurement(features, precisions).pool_by_index(groups, group_count).mean[groups]
    )
    information = (precisions * centred**2).sum() + TINY
    # Per-cell drift bounds the precision of the slope and intercept, for any number of labels.
    cell_variance = cell_sd**2 / data.row_counts.shape[1]
    slope = Measurement((precisions * centred * labels.mean).sum() / information, information)
    slope = slope.add_variance(cell_variance * precisions.sum() / information)
    slope_drift = transform.standardize_normal("slope_drift_z", data.slope_ratio * sd, slope)
    labels = labels.subtract_effect(features * slope_drift)

    by_group = labels.pool_by_index(groups, group_count)
    fitted = pt.zeros_like(data.row_counts[:, :1])
    if transform.levels:
        weight_sd = data.concept_drift_scale * data.concept_drift_growth
        regressors = (data.slope_units[data.reference_indices, None] * group_tilt)[:, None]
        fitted = transform.standardize_slopes(
            "tilt_weight_z", "concept_drift", weight_sd, regressors, by_group
        )
        by_group = by_group.subtract_effect(fitted)
    _, intercepts = transform.standardize_effect("concept_drift", sd, by_group, cell_variance)
    labels = labels.subtract_effect((intercepts + fitted)[groups])

    shape = transform.coordinates["cell_drift_z"].shape
    cells = data.label_references * shape[1] + data.label_cells
    mean, precision, _ = labels.pool_by_index(cells, shape[0] * shape[1])
    by_cell = Measurement(mean.reshape(shape), precision.reshape(shape))
    transform.standardize_normal("cell_drift_z", cell_sd, by_cell)


def _standardize_cell_shares(
    transform: Transform, pilot: Pilot, row_variance: Tensor, ratios: Tensor
) -> None:
    """Set the reference's cell shares, which a large population makes strongly correlated."""
    data, sizes = transform.data, pilot.cell_sizes
    indices, weights = data.reference_indices, 1 / row_variance[:, None]
    precisions = sizes[indices].inc(weights * (data.row_counts / pilot.group_sizes[:, None]))
    # The totals omit the prior's pseudo-counts, which without a reference would dominate far from
    # the pilot estimate.
    reference_totals = data.reference_counts.sum(axis=1, keepdims=True) + 1 - data.is_scored
    shares, ratios = pilot.pilot_shares, ratios * data.is_scored[indices]
    # Steps of a Poisson regression. Without drift, the rows can fix the shares to many digits.
    for _ in range(1 if "visible_drift" in transform.model.named_vars else 3):
        exposures = ratios * (weights / (shares[indices] * ratios).sum(axis=1, keepdims=True))
        shares = normalize_weights(precisions / reference_totals[indices].inc(exposures))
    transform.standardize_simplex("reference_cell_share", shares, precisions)
