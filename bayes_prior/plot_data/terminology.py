"""The terms for the positive class: defaults, a named class, or generic positives."""

from dataclasses import dataclass

from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.results.base import Result
from bayes_prior.results.formatting import is_default_label
from bayes_prior.results.posterior import Posterior

_GENERIC_LABELS = ("0", "1", "true", "false", "yes", "no", "y", "n")


@dataclass(frozen=True)
class Terminology:
    """The terms that plots and reports use for classes, rows and probabilities.

    `class_name` is the name of the positive class. It is None for defaults, for generic labels such
    as 1 or yes, and for more than two classes, unless the caller names a class other than defaults.
    """

    is_credit_risk: bool = False
    class_name: str | None = None
    positives: str = "positives"
    negatives: str = "negatives"
    rows: str = "rows"
    probability: str = "probability"
    probabilities: str = "probabilities"
    prevalence: str = "prevalence"
    reference: str = "reference"
    population: str = "population"

    @classmethod
    def from_class_name(cls, name: str) -> Terminology:
        if is_default_label(name):
            return _CREDIT_RISK
        return cls(class_name=name, positives=f"“{name}” rows", negatives="other rows")


_CREDIT_RISK = Terminology(
    is_credit_risk=True,
    positives="defaults",
    negatives="non-defaulted obligors",
    rows="obligors",
    probability="PD",
    probabilities="PDs",
    prevalence="default rate",
    reference="development sample",
    population="application portfolio",
)


def choose_terminology(result: Result, positive: str | None = None) -> Terminology:
    """Choose the terms by the class name `positive`, or else by the result's type and inputs."""
    if positive is not None:
        return Terminology.from_class_name(str(positive))
    if not isinstance(result, Posterior | Calibration) or result.is_credit_risk:
        return _CREDIT_RISK
    classes = result.reference.classes
    if len(classes) > 2 or str(classes[1]).lower() in _GENERIC_LABELS:
        return Terminology()
    return Terminology.from_class_name(str(classes[1]))
