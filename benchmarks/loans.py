"""The time that each command of docs/validators_year.md takes on a file of a million loans."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import bayes_prior as bp

PAGE = Path(__file__).parents[1] / "docs" / "validators_year.md"


def list_commands():
    """Return the arguments of each command on the page, up to the portfolio without defaults."""
    text = PAGE.read_text("utf-8").split("## A portfolio without defaults")[0].replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^bayes-prior (.*)", text, re.MULTILINE)]


def build_loans(loan_count, is_one_year):
    """Replicate the example with new ids. If `is_one_year`, 2025 alone has `loan_count` loans."""
    loans = bp.example("loans")
    current, id_step = loans.query("year == 2025"), loans["obligor"].max()
    copies = [loans] * max(loan_count // len(loans), 1)
    if is_one_year:
        copies += [current] * (loan_count // len(current) - len(copies))
    return pd.concat(
        copy.assign(obligor=copy["obligor"] + index * id_step) for index, copy in enumerate(copies)
    )


def time_commands(loans):
    """Return each process's elapsed and processor seconds."""
    rows = {}
    with tempfile.TemporaryDirectory() as directory:
        loans.to_csv(Path(directory, "loans.csv"), index=False)
        bp.example("master_scale").to_csv(Path(directory, "scale.csv"), index=False)
        for arguments in list_commands():
            command = [sys.executable, "-m", "bayes_prior", *arguments]
            start, processor_start = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - start, sum(os.times()[2:4]) - processor_start
            rows[" ".join(arguments[:2])] = seconds
    return pd.DataFrame(rows, ["elapsed", "processor"]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loans", type=int, default=1_000_000, help="the rows over all years")
    parser.add_argument("--one-year", action="store_true", help="give 2025 alone that many rows")
    options = parser.parse_args()
    ratings = bp.example("ratings")  # A first forecast compiles its model, which is not timed.
    bp.forecast(ratings.query("year < 2025"), ratings.query("year == 2025"), rng=0)
    print(time_commands(build_loans(options.loans, options.one_year)).round(1).to_string())


if __name__ == "__main__":
    main()
