"""One-year-ahead forecasts of real rating histories. Errors and widths are in percentage points."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_prior as bp


def run_backtests(data_directory, rng):
    """Backtest each history from its sixth year, and combine the tables."""
    tables = {}
    for name in "cerep_sp_2000_2025", "sp_1981_2000_qrm":
        result = bp.backtest(pd.read_csv(data_directory / "ratings" / f"{name}.csv"), rng=rng)
        tables[name] = result.table() * [1, 100, 1, 100]
        print(name, result.checks["sampler"].message)
    mean_columns = ["mean_error", "mean_width"]
    combined = sum(tables.values())
    combined[mean_columns] = sum(
        table[mean_columns].mul(table["forecasts"] / combined["forecasts"], axis=0)
        for table in tables.values()
    )
    return pd.concat({**tables, "both": combined})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that has ratings/")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(run_backtests(options.data, np.random.default_rng(options.seed)).round(4).to_string())


if __name__ == "__main__":
    main()
