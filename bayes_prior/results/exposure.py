"""Exposure-weighted rates, expected amounts and expected losses.

An *exposure* is a row's amount, such as a loan's balance. PD is the probability of default, and LGD
is the loss given default, as a fraction of the exposure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import read_fraction
from bayes_prior.results.formatting import format_amount, format_percent


@dataclass(frozen=True, repr=False)
class Exposure:
    """The exposure-weighted mean probability, and the corresponding amounts.

    Attributes
    ----------
    total
        The sum of the exposures.
    rate
        The best estimate of the mean probability: the exposure-weighted PD.
    amount
        The expected loss if losses given default were given, and otherwise `rate` times `total`.
    draws
        Draws of `rate`. For a PD curve they include the uncertainty of the probabilities, but not
        the randomness of individual outcomes. For a result of `estimate` they include both.
    observed
        The defaulted exposure, if outcomes are known.
    expected_loss, loss_draws, observed_loss
        With losses given default: the sum of exposure times LGD times PD, its draws, and the sum of
        exposure times LGD over the defaulted rows. Otherwise None.
    """

    total: float
    rate: float
    draws: np.ndarray
    observed: float | None = None
    expected_loss: float | None = None
    loss_draws: np.ndarray | None = None
    observed_loss: float | None = None

    @classmethod
    def from_grades(
        cls,
        exposures: np.ndarray,
        pds: np.ndarray,
        draws: np.ndarray,
        observed: float | None = None,
    ) -> Exposure:
        if not (total := float(exposures.sum())):
            raise InputError("Every exposure or LGD is 0. Check that the right column was given.")
        return cls(total, float(exposures @ pds / total), draws @ exposures / total, observed)

    @staticmethod
    def from_summaries(summaries: Sequence[Exposure]) -> Exposure | None:
        """Merge a summary weighted by exposure with an optional one weighted by exposure × LGD."""
        if len(summaries) < 2:
            return next(iter(summaries), None)
        exposure, loss = summaries
        draws = loss.draws * loss.total
        return replace(
            exposure, expected_loss=loss.amount, loss_draws=draws, observed_loss=loss.observed
        )

    @property
    def amount(self) -> float:
        return self.rate * self.total if self.expected_loss is None else self.expected_loss

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the `estimate`, `low` and `high` of `rate` and `amount`."""
        tail = (1 - read_fraction(level, "level")) / 2

        def compute_band(estimate: float, draws: np.ndarray) -> np.ndarray:
            low, high = np.quantile(draws, [tail, 1 - tail])
            return np.array([estimate, min(low, estimate), max(high, estimate)])

        rates = compute_band(self.rate, self.draws)
        losses = self.loss_draws
        rows = [
            rates,
            rates * self.total if losses is None else compute_band(self.amount, losses),
        ]
        index = pd.Index(["rate", "amount"], name="quantity")
        return pd.DataFrame(rows, index, ["estimate", "low", "high"])

    def to_dict(self, level: float = 0.95) -> dict[str, object]:
        losses = {"expected_loss": self.expected_loss, "observed_loss": self.observed_loss}
        return {
            "total": self.total,
            **self.table(level).to_dict("index"),
            "observed": self.observed,
            **(losses if self.expected_loss is not None else {}),
        }

    def get_labels(self, *, credit: bool) -> tuple[str, str]:
        """Return the labels of `rate` and `amount`, in supervisory terms if `credit` is True."""
        if self.expected_loss is not None:
            return "exposure-weighted PD", "expected loss"
        return "exposure-weighted PD" if credit else "rate by exposure", "expected amount"

    def format_summary(self, level: float = 0.95, *, credit: bool = False) -> str:
        table, figures = self.table(level), []
        for name, format_value in ("rate", format_percent), ("amount", format_amount):
            estimate, low, high = map(format_value, table.loc[name])
            interval = f" ({100 * level:g}% interval {low} to {high})" if low != high else ""
            figures.append(estimate + interval)
        rate_label, amount_label = self.get_labels(credit=credit)
        text = (
            f"The exposure is {format_amount(self.total)}, the {rate_label} is {figures[0]}, and "
            f"the {amount_label} is {figures[1]}."
        )
        if self.observed is not None:
            text += f" An exposure of {format_amount(self.observed)} defaulted."
        if self.observed_loss is not None:
            text += f" At the given LGDs, that is a loss of {format_amount(self.observed_loss)}."
        return text

    def __repr__(self) -> str:
        return self.format_summary()
