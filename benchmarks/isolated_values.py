"""False alarms of the test for tied scores, on real scores.

Usage: python benchmarks/isolated_values.py DATA_DIRECTORY
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression

from bayes_prior.reference.isolated_values import find_isolated_values

REPLICATE_COUNT = 10


def generate_samples(directory: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each sample's kind, scores and labels. Rounding to two decimals adds ties."""
    rng = np.random.default_rng(0)
    for path in sorted([*directory.glob("scores/*.csv"), *directory.glob("natural/*.csv.gz")]):
        table = pd.read_csv(path, dtype={"sample": str})
        for name, rows in table.groupby("sample") if "sample" in table else [("reference", table)]:
            scores, labels = rows["score"].to_numpy(float), rows["label"].to_numpy() == 1
            if labels.all() or not labels.any():
                continue
            kind, rounded = "references" if name == "reference" else "populations", scores.round(2)
            yield kind, scores, labels
            yield f"{kind}, rounded", rounded, labels
            if name == "reference":
                rates = IsotonicRegression().fit_transform(rounded, labels)
                for _ in range(REPLICATE_COUNT):
                    yield "references, monotone labels", rounded, rng.random(len(rates)) < rates


if __name__ == "__main__":
    alarms = pd.DataFrame(
        {"kind": kind, "alarm": find_isolated_values(scores, labels, None, None, None).size > 0}
        for kind, scores, labels in generate_samples(Path(sys.argv[1]))
    )
    print(alarms.groupby("kind")["alarm"].agg(["sum", "size"]))
