"""Wrote tests/saved/format_3. Those files must keep opening, so do not replace them.

Usage: python tests/saved/generate_format_3.py OUTPUT_DIRECTORY
"""

import json
import lzma
import sys
from pathlib import Path

import numpy as np

import bayes_prior as bp
from bayes_prior.results.schema import RECORD_TYPES


def build_results():
    """By name, each result and the arguments of a call to its `recalibrate`."""
    known, new = bp.example("spam_reference")[:300], bp.example("spam_population")[:300]
    reference = bp.Reference.from_scores(known["score"].round(1), known["label"])
    labels, segments = new["label"].where(new.index % 5 == 0), np.resize(["a", "b"], len(new))
    posterior = bp.estimate(reference, new["score"], labels=labels, by=segments, draws=100, rng=0)
    ratings = bp.example("ratings")
    history, year = ratings[ratings["year"].between(2019, 2024)], ratings[ratings["year"] == 2025]
    calibration = bp.calibrate(bp.Reference.from_prevalence(0.4), new["score"], target=0.1, rng=0)
    forecast = bp.forecast(history, year[["grade", "obligors"]], draws=100, rng=0)
    return {
        "posterior": (posterior, {"new_scores": [0.1, 0.9], "by": ["a", "b"]}),
        "calibration": (calibration, {"new_scores": [0.1, 0.9]}),
        "forecast": (forecast, None),
        "backtest": (bp.backtest(ratings[ratings["year"] >= 2019], rng=0), None),
        "validation": (bp.validate(forecast, year), None),
    }


def write_files(directory):
    expected = {}
    for name, (result, arguments) in build_results().items():
        result.save(path := directory / f"{name}.nc")
        path.with_suffix(".nc.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()
        expected[name] = {"table": result.table().select_dtypes("number").to_numpy().tolist()}
        if arguments:
            rows = result.recalibrate(**arguments).to_numpy().tolist()
            expected[name] |= {"arguments": arguments, "rows": rows}
    (directory / "expected.json.xz").write_bytes(lzma.compress(json.dumps(expected).encode()))
    names = {name: " ".join(record.field_names) for name, record in RECORD_TYPES.items()}
    (directory / "stored_names.json").write_text(json.dumps(names, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
