"""Coverage of the prevalence when raters err, for classes of 0.3% to 30% and errors of 1% to 8%.

    python benchmarks/raters.py [--trials 10]

Each trial labels 600 of 20,000 rows: half at random, and half in proportion to their probability.
The population's scores have drifted by a random amount. With two raters, each sees 70% of them.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from natural_tasks import disable_retries
from scipy.special import expit, logit

import bayes_prior as bp

ROW_COUNT, LABEL_COUNT, SEPARATION = 20_000, 600, 2.0


def run_trial(prevalence: float, error_rate: float, seed: int) -> dict[str, bool]:
    """Return whether each way of treating the labels covers the prevalence."""
    rng = np.random.default_rng(seed)
    known, truth = rng.random((2, ROW_COUNT)) < prevalence
    reference = bp.Reference.from_scores(rng.normal(SEPARATION * known), known)
    scores = rng.normal(SEPARATION * truth + rng.normal(0, 0.1))
    probabilities = expit(logit(prevalence) + SEPARATION * (scores - SEPARATION / 2))
    inclusion = LABEL_COUNT * (1 / ROW_COUNT + probabilities / probabilities.sum()) / 2
    verdicts = truth[:, None] ^ (rng.random((ROW_COUNT, 3)) < error_rate)
    verdicts = np.where((rng.random(ROW_COUNT) < inclusion)[:, None], verdicts, np.nan)
    rates = dict.fromkeys(["label_sensitivity", "label_specificity"], 1 - error_rate)
    treatments = {
        "taken as exact": {"labels": verdicts[:, 0]},
        "stated errors": {"labels": verdicts[:, 0], **rates},
        "two raters": {
            "labels": np.where(rng.random((ROW_COUNT, 2)) < 0.7, verdicts[:, 1:], np.nan)
        },
    }
    intervals = {
        name: bp.estimate(reference, scores, draws=150, rng=seed, **options).interval()
        for name, options in treatments.items()
    }
    return {name: low <= prevalence <= high for name, (low, high) in intervals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10, help="for each class and error rate")
    options = parser.parse_args()
    disable_retries()
    designs = itertools.product([0.003, 0.03, 0.3], [0.01, 0.08], range(options.trials))
    table = pd.DataFrame(
        {"prevalence": prevalence, "errors": errors, **run_trial(prevalence, errors, seed)}
        for seed, (prevalence, errors, _) in enumerate(designs)
    ).set_index(["prevalence", "errors"])
    print(table.groupby(level=[0, 1]).mean(), table.mean(), sep="\n\n")


if __name__ == "__main__":
    main()
