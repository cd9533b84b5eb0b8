"""The record of a check, and the combination of tests by group into one check.

`bayes_prior.results` defines *group*. docs/checks.md lists the checks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bayes_prior.inputs.columns import format_names
from bayes_prior.results.axis import Axis
from bayes_prior.results.formatting import format_p_value


@dataclass(frozen=True)
class Check:
    """One check on a result.

    Attributes
    ----------
    passed
        Whether the check passed. A pass does not prove an assumption.
    kind
        "computation" tests the numerical method, and "assumption" whether the data contradict the
        model. "information" covers the rest: whether the data are sufficient, whether they conflict
        with a stated prior, and whether they contradict an assumption that the fitted model does
        not make, such as prior shift under drifting odds.
    message
        The outcome, in a sentence.
    figures
        The check's statistics by name.
    """

    passed: bool
    kind: Literal["computation", "assumption", "information"]
    message: str
    figures: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "passed", bool(self.passed))


@dataclass(frozen=True)
class GroupTest:
    """One group's test: its p-value, its message in case of failure, and its statistics."""

    p_value: float = 1.0
    failure_message: str = ""
    figures: Mapping[str, Any] = field(default_factory=dict)


def combine_group_tests(
    tests: Sequence[GroupTest], axis: Axis, level: float, success_message: str
) -> Check:
    """Return an "assumption" check that fails if any group does, at the family-wise `level`.

    In `success_message`, {p} is replaced by the smallest p-value, adjusted for the group count.
    """
    p_values = np.array([test.p_value for test in tests])
    worst_index = int(p_values.argmin())
    worst = tests[worst_index]
    overall_p_value = float(1 - (1 - min(p_values[worst_index], 1)) ** len(p_values))
    if overall_p_value <= 1e-9:  # Šidák's formula loses precision here, and tends to Bonferroni's.
        overall_p_value = float(p_values[worst_index] * len(p_values))
    group_level = -np.expm1(np.log1p(-level) / len(p_values))  # Šidák's correction
    failed = np.flatnonzero(p_values < group_level)
    figures = {"p_value": overall_p_value, **worst.figures}
    if not failed.size:
        return Check(
            True, "assumption", success_message.format(p=format_p_value(overall_p_value)), figures
        )
    message = f"{worst.failure_message} ({format_p_value(overall_p_value)})."
    if len(tests) > 1:
        figures["failed"] = tuple(axis.labels[index] for index in failed)
        others = format_names(axis.labels[index] for index in failed if index != worst_index)
        message = (
            axis.format_prefix(worst_index) + message + f" Also failing: {others}." * bool(others)
        )
    return Check(False, "assumption", message, figures)
