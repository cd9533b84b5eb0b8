"""The command `recalibrate`."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

import bayes_prior as bp
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import SummaryAndWriter
from bayes_prior.cli.population import PopulationFile
from bayes_prior.cli.rating_tables import override_options, select_score_column
from bayes_prior.cli.references import read_reference
from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.reference.grouping import CROSSED_DIMENSION
from bayes_prior.reference.reference import Reference
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.posterior import Posterior


@dataclass(frozen=True)
class _KnownPrevalenceRecalibrator:
    """Has the method `recalibrate` of a result, for `PopulationFile.write_output`."""

    reference: Reference
    prevalence: float | tuple[float, ...]

    def recalibrate(self, scores: columns.Column, by: columns.Column = None) -> pd.DataFrame:
        probabilities = self.reference.recalibrate(scores, prevalence=self.prevalence, by=by)
        return (
            probabilities
            if len(probabilities.columns) == 1
            else probabilities.add_prefix("probability_")
        )


def run_recalibrate(inputs: Inputs) -> SummaryAndWriter:
    if inputs.has_option("curve"):
        return _apply_saved_curve(inputs)
    inputs.reject_options("needs --curve", "periods", "versions")
    options, reference = inputs.options, read_reference(inputs)
    prevalences, class_count = options.prevalence, len(reference.classes)
    if len(prevalences) != (class_count if class_count > 2 else 1):
        raise InputError(
            "Give --prevalence one share or, for three classes or more, one for each of "
            "--class-columns."
        )
    if reference.segments is None:
        inputs.reject_options(
            "needs --reference-by here, since all rows share one prevalence", "by"
        )
    recalibrator = _KnownPrevalenceRecalibrator(
        reference, prevalences if class_count > 2 else prevalences[0]
    )
    unused = sorted({"counts", "weights"} - inputs.get_column_roles("reference"))
    inputs.reject_options(
        "needs a reference with that column here, since nothing is fitted", *unused
    )
    write = partial(PopulationFile.from_inputs(inputs, reference).write_output, result=recalibrator)
    message = (
        f"Wrote {options.output}, with each row's probability at a prevalence of "
        f"{', '.join(map(format_percent, prevalences))}.\nReference: {reference}."
    )
    return (message, {"prevalence": recalibrator.prevalence, "reference": str(reference)}), write


def _apply_saved_curve(inputs: Inputs) -> SummaryAndWriter:
    source = inputs.sources["curve"]
    curve = bp.load(source.path) if source.kind == "result" else None
    if not isinstance(curve, Calibration | Posterior):
        raise InputError(
            f"{source.name} is not a saved calibration or estimate. Give a file from the --save "
            "option of calibrate or estimate."
        )
    unused = ("counts", "weights", "reference", "reference_prevalence", "reference_by")
    inputs.reject_options("does not go with --curve, which is applied as it is", *unused)
    # Each column option that was not given defaults to the header that the curve recorded.
    dimension, headers = curve.axis.groups.name, curve.audit.headers
    if curve.reference.versions is None:
        inputs.reject_options("needs a curve with versions", "versions")
    else:
        if not inputs.has_option("versions"):
            inputs = override_options(inputs, versions=headers.get("versions", "version"))
        if dimension == "segment" and "by" not in headers and len({*curve.axis.groups.labels}) < 2:
            dimension = None  # Without segments, the versions share one placeholder segment.
    for option, name in {"by": "segment", "periods": "period"}.items():
        if dimension not in (name, CROSSED_DIMENSION):
            inputs.reject_options(f"needs a curve by {name}", option)
        elif not inputs.has_option(option):
            inputs = override_options(inputs, **{option: headers.get(option, name)})
    if combiner := curve.reference.combiner:
        inputs.reject_options("does not go with --curve, which records them", "score_columns")
        inputs = override_options(inputs, score_columns=combiner.headers)
    elif inputs.has_option("score_columns"):
        inputs.reject_options("needs a curve that combines several scores", "score_columns")
    elif len(curve.reference.classes) == 2 and not inputs.has_option("score_column"):
        inputs = select_score_column(inputs, curve)
    population = PopulationFile.from_inputs(inputs, curve.reference)
    lines = [
        f"Wrote {inputs.options.output}, with each row's probability from {source.name}.",
        "The curve is unchanged, so the mean of these rows need not be that of its own population.",
    ]
    if not curve.reliable:
        lines.append(curve.verdict)
    fields: dict[str, object] = {"curve": curve.answer(), "verdict": curve.verdict}
    return ("\n".join(lines), fields), partial(population.write_output, result=curve)
