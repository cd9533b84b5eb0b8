"""Coverage of a covariate's true effect on the log odds of 12 periods, with and without a trend.

    python benchmarks/covariates.py [--trials 30] [--odds estimated] [--labels 30]

A policy adds 0.4 to the log odds in six periods that are picked at random, or in the last six. Each
period also has a random effect.
"""

import argparse

import numpy as np
from natural_tasks import disable_retries
from scipy.special import expit

import bayes_prior as bp

PERIOD_COUNT, ROW_COUNT, EFFECT = 12, 2000, 0.4
DESIGNS = {
    "no trend": (0.0, False, False),
    "a trend that is not fitted": (0.05, False, False),
    "a fitted trend, and a policy in the last six periods": (0.05, True, True),
}
"""The trend, whether it is a covariate, and whether the policy is one step."""


def run_trial(design: tuple, options: argparse.Namespace, seed: int) -> np.ndarray:
    """Return the median and the 95% interval of the policy's effect."""
    rng, (trend, is_fitted, is_step) = np.random.default_rng(seed), design
    times, known = np.arange(PERIOD_COUNT), rng.random(3000) < 0.2
    policy = (times if is_step else rng.permutation(times)) >= PERIOD_COUNT // 2
    log_odds = (
        -1.6 + trend * (times - times.mean()) + EFFECT * policy + rng.normal(0, 0.1, len(times))
    )
    periods = times.repeat(ROW_COUNT)
    truth = rng.random(len(periods)) < expit(log_odds[periods])
    posterior = bp.estimate(
        bp.Reference.from_scores(rng.normal(1.5 * known), known),
        rng.normal(1.5 * truth),
        labels=np.where(np.arange(len(truth)) % ROW_COUNT < options.labels, truth, np.nan),
        periods=periods,
        covariates=np.column_stack([policy, times][: 1 + is_fitted])[periods],
        odds=options.odds,
        draws=options.draws,
        rng=seed,
    )
    return np.quantile(posterior.parameters["covariate_effect"][:, 0], [0.5, 0.025, 0.975])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--labels", type=int, default=0, help="in each period")
    parser.add_argument("--odds", default="drifting")
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    disable_retries()
    for index, (name, design) in enumerate(DESIGNS.items()):
        seeds = range(index * options.trials, (index + 1) * options.trials)
        median, low, high = np.transpose([run_trial(design, options, seed) for seed in seeds])
        covered_count = ((low <= EFFECT) & (high >= EFFECT)).sum()
        print(
            f"{name}: covered {covered_count} of {options.trials}, mean estimate "
            f"{median.mean():.2f}, mean width {(high - low).mean():.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
