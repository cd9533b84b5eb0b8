"""Write the data and the reference answers of the fixed_odds and credit_cycle cards.

Each answer is computed from the equations on its card, without the package's models or samplers.
The package supplies only the credit cycle's constants: the weights (5) and the shifts (10).
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.special import expit, xlogy

from bayes_prior.inputs.grades import read_history_table
from bayes_prior.ratings.point_forecasts import compute_point_forecasts, fit_pooled_curve

CATALOGUE = Path(__file__).parent.parent / "models"
QUANTILE_LEVELS = {"low": 0.025, "median": 0.5, "high": 0.975}

FIRST_YEAR = 2020
OBLIGORS = np.array([[400, 300, count] for count in (60, 62, 65, 61, 57, 60, 64)])
"""By year and grade. The last year is the profile to forecast."""
DEFAULTS = np.array([[1, 6, 9], [0, 3, 7], [2, 12, 17], [1, 9, 12], [0, 4, 6], [0, 5, 10]])
CYCLE_PRIORS = [
    *[stats.gamma(2, scale=4 / 3)] * 2,  # The steps between the three grades.
    stats.norm(-3, 3),  # μ
    stats.beta(4, 4),  # ρ
    stats.norm(-0.2, 0.25),  # artanh π
    stats.gamma(12, scale=1 / 30),  # σ
    stats.norm(0, 1.1),  # arsinh(ω / 0.03)
    stats.norm(0.1, 0.1),  # κ
    stats.gamma(2, scale=1 / 8),  # τ
    *[stats.norm()] * len(OBLIGORS),  # The factor's standardised innovations.
]
GRADE_VOLATILITY_INDEX = 8
PROPOSAL_SCALE = 0.4
THINNING = 20


def write_example(directory: Path, data: pd.DataFrame, quantiles: np.ndarray, method: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    data.to_csv(directory / "data.csv", index=False)
    answer = {"method": method}
    answer |= {name: [round(x, 5)] for name, x in zip(QUANTILE_LEVELS, quantiles, strict=True)}
    (directory / "answer.json").write_text(json.dumps(answer, indent=1) + "\n")


def write_fixed_odds(directory: Path) -> None:
    """Integrate the likelihood (3.1) under a flat prior."""
    scores, counts = np.array([0.1, 0.4, 0.7, 0.95]), np.array([90, 50, 35, 25])
    grid = np.linspace(0, 1, 100_001)
    log_likelihood = np.log(np.outer(grid, scores) + np.outer(1 - grid, 1 - scores)) @ counts
    cdf = cumulative_trapezoid(np.exp(log_likelihood - log_likelihood.max()), grid, initial=0)
    quantiles = np.interp(list(QUANTILE_LEVELS.values()), cdf / cdf[-1], grid)
    data = pd.DataFrame({"score": scores, "count": counts})
    write_example(directory, data, quantiles, "trapezoidal rule")


@dataclass(frozen=True)
class CycleModel:
    """The card's model. `points` has a row for each chain and a column for each prior."""

    grade_weights: np.ndarray
    total_odds_shifts: np.ndarray

    def compute_log_odds(self, points: np.ndarray) -> np.ndarray:
        """Equations (1) to (3), by chain, year and grade."""
        mean, persistence, partial_artanh, volatility, weight_arsinh, loading_slope = points.T[2:8]
        curve = np.cumsum(np.pad(points[:, :2], [(0, 0), (1, 0)]), axis=1)
        curve = (curve - np.average(curve, 1, self.grade_weights)[:, None])[:, None]
        partial, shocks = np.tanh(partial_artanh), volatility * points.T[9:]
        shifts = 0.03 * np.sinh(weight_arsinh) * self.total_odds_shifts[:, None]
        factors = [shocks[0] / np.sqrt((1 - persistence**2) * (1 - partial**2))]
        factors.append(persistence * factors[0] + shifts[1] + shocks[1] / np.sqrt(1 - partial**2))
        for year in range(2, len(OBLIGORS)):
            autoregression = persistence * (1 - partial) * factors[-1] + partial * factors[-2]
            factors.append(autoregression + shifts[year] + shocks[year])
        factor = np.transpose(factors)[:, :, None]
        loading = 1 - loading_slope[:, None, None] * (curve + factor / 2)
        return mean[:, None, None] + curve + factor * loading

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """The likelihood (4) and the priors. It is NaN or -inf outside the priors' support."""
        p, n, d = expit(self.compute_log_odds(points)[:, :-1]), OBLIGORS[:-1], DEFAULTS
        dispersion = 1 + points[:, GRADE_VOLATILITY_INDEX, None, None] ** 2 * n * p * (1 - p)
        log_ratio = xlogy(d, p * n / np.maximum(d, 1)) + xlogy(n - d, (1 - p) * n / (n - d))
        log_prior = sum(prior.logpdf(x) for prior, x in zip(CYCLE_PRIORS, points.T, strict=True))
        return (log_ratio / dispersion - np.log(dispersion) / 2).sum(axis=(1, 2)) + log_prior

    def draw_default_rates(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The realised default rate of the last year, once for each chain."""
        log_odds, tau = self.compute_log_odds(points)[:, -1], points[:, [GRADE_VOLATILITY_INDEX]]
        log_odds += tau * rng.normal(size=log_odds.shape) - tau**2 * (0.5 - expit(log_odds))
        return rng.binomial(OBLIGORS[-1], expit(log_odds)).sum(axis=1) / OBLIGORS[-1].sum()


def sample_default_rates(
    model: CycleModel, chain_count: int, step_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Differential-evolution Metropolis. The first half of the steps is discarded."""
    medians = [prior.median() for prior in CYCLE_PRIORS]
    points = rng.normal(medians, 0.02, (chain_count, len(medians)))
    log_density, rates = model.compute_log_density(points), []
    for step in range(step_count):
        differences = points[rng.permutation(chain_count)] - points[rng.permutation(chain_count)]
        proposals = points + PROPOSAL_SCALE * differences
        with np.errstate(all="ignore"):
            proposed = model.compute_log_density(proposals)
        accepted = np.log(rng.random(chain_count)) < proposed - log_density
        points[accepted], log_density[accepted] = proposals[accepted], proposed[accepted]
        if step > step_count / 2 and step % THINNING == 0:
            rates.append(model.draw_default_rates(points, rng))
    return np.concatenate(rates)


def write_credit_cycle(directory: Path, chain_count: int, step_count: int) -> None:
    year_indices, grade_indices = np.indices(OBLIGORS.shape).reshape(2, -1)
    data = pd.DataFrame(
        {
            "year": FIRST_YEAR + year_indices,
            "grade": np.array([*"ABC"])[grade_indices],
            "obligors": OBLIGORS.ravel(),
        }
    )
    data["defaults"] = pd.Series(DEFAULTS.ravel(), dtype="Int64")
    history = read_history_table(data.dropna())
    pooled = fit_pooled_curve(history)
    model = CycleModel(
        pooled.row_counts * pooled.fitted_rates * (1 - pooled.fitted_rates),
        np.append(0, compute_point_forecasts(history, pooled, OBLIGORS[-1]).shifts),
    )
    rates = sample_default_rates(model, chain_count, step_count, np.random.default_rng(0))
    quantiles = np.quantile(rates, list(QUANTILE_LEVELS.values()), method="inverted_cdf")
    write_example(directory, data, quantiles, "differential-evolution Metropolis")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=CATALOGUE)
    parser.add_argument("--chains", type=int, default=4_000, help="of Metropolis")
    parser.add_argument("--steps", type=int, default=6_000, help="in each chain")
    options = parser.parse_args()
    write_fixed_odds(options.output_directory / "fixed_odds")
    write_credit_cycle(options.output_directory / "credit_cycle", options.chains, options.steps)


if __name__ == "__main__":
    main()
