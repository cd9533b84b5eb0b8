"""Time every public function and command, and the corresponding methods of QuaPy.

Each call is timed in a new process with the compiled models already on disk, so "first" includes
imports. "repeat" is the median of later calls. "MB" is the process's peak memory, which Linux
never reports as less than that of its parent. "runs" counts the sampler's attempts, and "passed" is
1 if the last one passed its check.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

ROW_COUNTS = (100, 10_000, 1_000_000)
COMMAND = [sys.executable, "-m", "bayes_prior"]
REFERENCE_PREVALENCE, POPULATION_PREVALENCE = 0.3, 0.1
BINARY_SEPARATION = 1.5
"""The distance between the two classes' mean signals, in standard deviations."""

FIT_REFERENCE = "bp.Reference.from_scores(reference_scores, reference_labels)"
FIXTURES = {
    "given_reference": f"bp.Reference.from_prevalence({REFERENCE_PREVALENCE})",
    "reference": FIT_REFERENCE,
    "posterior": f"bp.estimate({FIT_REFERENCE}, scores, rng=0)",
    "saved": f"bp.estimate({FIT_REFERENCE}, scores, rng=0).save('result.nc')",
    "partial_labels": "np.where(np.arange(row_count) < 50, labels, np.nan)",
    "classifier": "build_classifier().fit(reference_scores[:, None], reference_labels)",
    "history": "bp.example('ratings').query('year > 2005')",
}
"""Each is evaluated before the timer starts, if the timed expression uses its name."""

TEN_CLASSES = "bp.estimate(bp.Reference.from_scores(*class_reference), class_scores{})"
CALLS_BY_ROW_COUNT = {
    "Reference.from_scores": "bp.Reference.from_scores(scores, labels)",
    "Reference.roc_slope": "reference.roc_slope(scores)",
    "total_odds": "bp.total_odds(given_reference, scores)",
    "total_probability": "bp.total_probability(given_reference, scores)",
    "estimate, fixed odds": "bp.estimate(given_reference, scores)",
    "estimate, with its reference": f"bp.estimate({FIT_REFERENCE}, scores)",
    "estimate, estimated odds": f"bp.estimate({FIT_REFERENCE}, scores, odds='estimated')",
    "estimate, 50 labels": "bp.estimate(reference, scores, labels=partial_labels)",
    "estimate, labels alone": "bp.estimate(None, scores, labels=partial_labels)",
    "plan": "posterior.plan(scores, 50)",
    "at_threshold": "posterior.at_threshold(scores, 0.5)",
    "estimate, quadrature": "bp.estimate(reference, scores, method='quadrature')",
    "estimate, 20 segments": "bp.estimate(reference, scores, by=np.arange(row_count) % 20)",
    "estimate, 36 periods": "bp.estimate(reference, scores, periods=np.arange(row_count) % 36)",
    "estimate, 10 classes": TEN_CLASSES.format(""),
    "build_model": "bp.build_model(reference, scores)",
    "recalibrate": "posterior.recalibrate(scores)",
    "sensitivity": "posterior.sensitivity()",
    "calibrate": "bp.calibrate(reference, scores, target=0.02)",
    "save": "posterior.save('result.nc')",
    "load": "saved or bp.load('result.nc')",
    "report": "posterior.report('report.html')",
    "PriorShiftClassifier.adapt": "classifier.adapt(scores[:, None])",
}
HISTORY_CALLS = {
    "Reference.from_grades": "bp.Reference.from_grades(*history.values[:7, [1, 3, 4]].T)",
    "forecast": "bp.forecast(history, history[-7:], rng=0)",
    "backtest": "bp.backtest(history, rng=0)",
    "validate": "bp.validate(history[:7].assign(pd=history['rank'] / 50), history[-7:])",
}
PEER_COMPARISONS = {
    "NUTS posterior, 1e5 rows": ("estimate, fixed odds", 100_000, "BayesianMAPLS"),
    "total_odds, 1e6 rows": ("total_odds", 1_000_000, "EMQ"),
    "default fit, 1e3 rows": ("estimate, with its reference", 1_000, "PQ"),
    "default fit, 1e6 rows": ("estimate, with its reference", 1_000_000, "PQ"),
    "estimated odds, 1e3 rows": ("estimate, estimated odds", 1_000, "PQ"),
    "estimated odds, 1e6 rows": ("estimate, estimated odds", 1_000_000, "PQ"),
    "10 classes, 1e5 rows": ("estimate, 10 classes", 100_000, "BayesianMAPLS"),
}
"""The key in `CALLS_BY_ROW_COUNT`, the row count, and QuaPy's method."""


def draw_binary_scores(rng, row_count, prevalence):
    """Return binormal probabilities, calibrated at `REFERENCE_PREVALENCE`, and their labels."""
    labels = rng.random(row_count) < prevalence
    signals = rng.normal(size=row_count) + BINARY_SEPARATION * labels
    log_ratios = BINARY_SEPARATION * (signals - BINARY_SEPARATION / 2)
    return expit(logit(REFERENCE_PREVALENCE) + log_ratios), labels


def draw_class_scores(rng, row_count, prevalences, separation=2.0):
    """Return class probabilities, calibrated at equal prevalences, and their labels."""
    class_count = len(prevalences)
    labels = rng.choice(class_count, row_count, p=prevalences)
    signals = rng.normal(size=(row_count, class_count)) + separation * np.eye(class_count)[labels]
    return softmax(separation * signals, axis=1), labels


def build_classifier():
    from sklearn.linear_model import LogisticRegression

    from bayes_prior.sklearn import PriorShiftClassifier

    return PriorShiftClassifier(LogisticRegression())


def simulate_inputs(row_count, expression=""):
    """Return the data by name. The large ones are drawn only if `expression` uses them."""
    rng, inputs = np.random.default_rng(0), {}
    inputs["reference_scores"], inputs["reference_labels"] = draw_binary_scores(
        rng, 5_000, REFERENCE_PREVALENCE
    )
    inputs["scores"], inputs["labels"] = draw_binary_scores(rng, row_count, POPULATION_PREVALENCE)
    if "class_reference" in expression:
        inputs["class_reference"] = draw_class_scores(rng, 5_000, np.ones(10) / 10)
        inputs["class_scores"], inputs["class_labels"] = draw_class_scores(
            rng, row_count, np.arange(1, 11) / 55
        )
    if "long_history" in expression:
        year, rank = np.divmod(np.arange(3_000), 20)
        rates = expit(rank / 3 - 8 + rng.normal(0, 0.4, 150)[year])
        columns = {"year": 1876 + year, "grade": rank + 1, "rank": rank + 1, "obligors": 1_000}
        inputs["long_history"] = pd.DataFrame(columns).assign(defaults=rng.binomial(1_000, rates))
    return inputs


def time_expression(expression, row_count):
    """Time up to 10 evaluations of `expression` in this process. A very slow one runs once."""
    import bayes_prior as bp

    code = compile(expression, "<timed expression>", "eval")
    namespace = {
        "bp": bp,
        "np": np,
        "row_count": row_count,
        "build_classifier": build_classifier,
        "draw_class_scores": draw_class_scores,
        **simulate_inputs(row_count, expression),
    }
    namespace |= {name: eval(x, namespace) for name, x in FIXTURES.items() if name in code.co_names}
    seconds = []
    while len(seconds) < 10 and sum(seconds[1:]) < 2 and sum(seconds[:1]) < 15:
        start = time.perf_counter()
        result = eval(code, namespace)
        seconds.append(time.perf_counter() - start)
    peak_megabytes = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    timing = {"first": seconds[0], "repeat": statistics.median(seconds[1:] or seconds)}
    if sampler := getattr(result, "checks", {}).get("sampler"):
        timing |= {"runs": len(sampler.figures.get("attempts", ())), "passed": 1 * sampler.passed}
    return timing | {"MB": peak_megabytes}


def time_in_subprocess(expression, row_count):
    command = [sys.executable, Path(__file__).absolute(), "--call", expression, str(row_count)]
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout)


def time_process(command, directory, run_count=3):
    """Return the median time of a whole process, and the peak memory of its last run."""
    seconds = []
    for _ in range(run_count):
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": statistics.median(seconds), "MB": round(usage.ru_maxrss / 1024)}


def time_peer(python, method, inputs, call_count=1):
    """Return the seconds of each call of QuaPy's `method`, and those of its whole process."""
    if "class_reference" in inputs:
        (reference_scores, labels), scores = inputs["class_reference"], inputs["class_scores"]
    else:
        labels = inputs["reference_labels"].astype(int)
        reference_scores, scores = (
            np.column_stack([1 - inputs[name], inputs[name]])
            for name in ("reference_scores", "scores")
        )
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "inputs.npz"), Path(directory, "calls.json")
        np.savez(
            input_path, reference_scores=reference_scores, reference_labels=labels, scores=scores
        )
        script = Path(__file__).absolute().with_name("peer.py")
        command = [python, script, method, input_path, output_path, str(call_count)]
        start = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, cwd=directory)
        process_seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(process.stderr)
        return [call["seconds"] for call in json.loads(output_path.read_text())], process_seconds


def write_input_files(directory, row_count):
    inputs = simulate_inputs(row_count)
    reference = {"score": inputs["reference_scores"], "label": 1 * inputs["reference_labels"]}
    pd.DataFrame(reference).to_csv(Path(directory, "reference.csv"), index=False)
    pd.DataFrame({"score": inputs["scores"]}).to_csv(Path(directory, "new.csv"), index=False)


def time_functions():
    """Seconds and peak memory of each function, by the number of rows."""
    timings = {
        (name, row_count): time_in_subprocess(expression, row_count)
        for name, expression in CALLS_BY_ROW_COUNT.items()
        for row_count in ROW_COUNTS
    }
    timings |= {(name, "20 years"): time_in_subprocess(x, 1) for name, x in HISTORY_CALLS.items()}
    return pd.DataFrame(timings).T


def time_commands():
    """Seconds and peak memory of each command's whole process."""
    import bayes_prior as bp

    files = "new.csv --reference reference.csv"
    commands_by_row_count = [
        f"estimate {files}",
        f"estimate {files} --method quadrature",
        f"estimate {files} --output out.csv",
        f"estimate {files} --report out.html",
        f"plan {files} --budget 50 --output plan.csv",
        f"calibrate {files} --target 0.02",
    ]
    with tempfile.TemporaryDirectory() as directory:
        history = bp.example("ratings").query("year > 2005")
        history.to_csv(Path(directory, "history.csv"), index=False)
        year = history[-7:].assign(year=2026, pd=history["rank"] / 50)
        year.to_csv(Path(directory, "year.csv"), index=False)
        statement = "import bayes_prior"
        timings = {(statement, ""): time_process([sys.executable, "-c", statement], directory)}
        for arguments in (
            "--help",
            "demo",
            "forecast history.csv --profile year.csv",
            "validate year.csv --curve year.csv",
        ):
            timings[arguments, ""] = time_process(COMMAND + arguments.split(), directory)
        for row_count in ROW_COUNTS:
            write_input_files(directory, row_count)
            for arguments in commands_by_row_count:
                key = arguments.replace(files, "…"), row_count
                timings[key] = time_process(COMMAND + arguments.split(), directory)
    return pd.DataFrame(timings).T


def compare_with_peer(python):
    """Seconds of repeat calls and of one whole process, for this package and for QuaPy."""
    timings = {}
    for name, (call_name, row_count, method) in PEER_COMPARISONS.items():
        expression, call_count = CALLS_BY_ROW_COUNT[call_name], 2 if "MAPLS" in method else 8
        seconds, _ = time_peer(python, method, simulate_inputs(row_count, expression), call_count)
        timings[name, method] = (
            time_in_subprocess(expression, row_count)["repeat"],
            statistics.median(seconds[1:]),
        )
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(directory, 1_000)
        command = [*COMMAND, "estimate", "new.csv", "--reference", "reference.csv"]
        package_seconds = time_process(command, directory)["seconds"]
    peer_seconds = statistics.median(
        time_peer(python, "BayesianMAPLS", simulate_inputs(1_000))[1] for _ in range(3)
    )
    timings["whole process, 1e3 rows", "BayesianMAPLS"] = package_seconds, peer_seconds
    table = pd.DataFrame(timings, ["bayes-prior", "QuaPy"]).T
    return table.assign(ratio=table["QuaPy"] / table["bayes-prior"])


def time_large_jobs():
    """Seconds and peak memory of the largest jobs in memory."""
    segments = "bp.estimate(reference, scores, by=np.arange(row_count) % {})"
    crossed = segments.format(
        "20, periods=np.arange(row_count) // 20 % 24, "
        "labels=np.where(np.arange(row_count) < 4_800, labels, np.nan)"
    )
    sample = "draw_class_scores(np.random.default_rng({}), 20_000, np.ones(100) / 100, 3)"
    classes = f"bp.estimate(bp.Reference.from_scores(*{sample.format(0)}), {sample.format(1)}[0])"
    periods = ", periods=np.arange(row_count) % 36"
    labels = ", labels=np.where(np.arange(row_count) < 2_000, class_labels, np.nan)"
    jobs = {
        "1e7 rows": (CALLS_BY_ROW_COUNT["estimate, fixed odds"], 10_000_000),
        "200 segments, 1e6 rows": (segments.format(200), 1_000_000),
        "2,000 segments": (segments.format(2_000), 1_000_000),
        "20 segments by 24 periods, 4,800 labels": (crossed, 1_000_000),
        "100 classes, 20,000 rows": (classes, 1),
        "10 classes in 36 periods, 1e5 rows": (TEN_CLASSES.format(periods), 100_000),
        "the same with 2,000 labels": (TEN_CLASSES.format(periods + labels), 100_000),
        "a history of 150 years by 20 grades": ("bp.forecast(long_history, long_history[-20:])", 1),
    }
    return pd.DataFrame({name: time_in_subprocess(*job) for name, job in jobs.items()}).T


def time_streamed_files():
    """Whole processes on 1e8 Parquet rows, of which 1,000 have labels, and on a wide CSV file."""
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    schema = pyarrow.schema({"score": "float64", "label": "int8"})
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(directory, 1)
        with pyarrow.parquet.ParquetWriter(Path(directory, "new.parquet"), schema) as writer:
            for _ in range(100):
                scores, labels = draw_binary_scores(rng, 10**6, POPULATION_PREVALENCE)
                labels = pyarrow.array(labels.astype(np.int8), mask=np.arange(10**6) >= 10)
                writer.write_table(pyarrow.table([scores, labels], schema=schema))
        command = [*COMMAND, "estimate", "--reference", "reference.csv"]
        timings = {
            options: time_process([*command, "new.parquet", *options.split()], directory, 1)
            for options in ("", "--audit-labels label", "--output out.parquet")
        }
        names = ["score", *(f"x{index}" for index in range(9_999))]
        with Path(directory, "wide.csv").open("w") as file:
            print(*names, sep=",", file=file)
            for _ in range(1_000):
                print(*rng.random(len(names)).round(4), sep=",", file=file)
        timings["10,000 columns, 1,000 rows"] = time_process([*command, "wide.csv"], directory)
    return pd.DataFrame(timings).T


def time_first_runs():
    """Whole processes with an empty compile cache, and one that only imports PyMC and nutpie."""
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(directory, 10_000)
        rows = pd.read_csv(Path(directory, "new.csv"))
        rows.assign(month=rows.index % 36).to_csv(Path(directory, "new.csv"), index=False)
        timings = {"import": time_process([sys.executable, "-c", "import pymc, nutpie"], directory)}
        for name, arguments in {
            "demo": "demo",
            "36 periods": "estimate new.csv --reference reference.csv --periods month",
        }.items():
            empty_cache = ["env", f"NUMBA_CACHE_DIR={tempfile.mkdtemp(dir=directory)}"]
            timings[name] = time_process(empty_cache + COMMAND + arguments.split(), directory, 1)
    table = pd.DataFrame(timings).T
    return table.assign(ratio=table["seconds"] / table.loc["import", "seconds"])


def main():
    benchmarks = {
        "peers": compare_with_peer,
        "functions": time_functions,
        "commands": time_commands,
        "large": time_large_jobs,
        "streamed": time_streamed_files,
        "first_runs": time_first_runs,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=benchmarks, help="default: all, but peers only with --peer"
    )
    parser.add_argument("--peer", type=Path, help="a Python interpreter that has quapy[bayes]")
    parser.add_argument(
        "--call", nargs=2, metavar=("EXPRESSION", "ROWS"), help="time one call, and print JSON"
    )
    options = parser.parse_args()
    if options.call:
        expression, row_count = options.call
        print(json.dumps(time_expression(expression, int(row_count))))
        return
    if "peers" in options.names and not options.peer:
        parser.error("peers needs --peer, a Python interpreter that has quapy[bayes].")
    for name in options.names or [x for x in benchmarks if x != "peers" or options.peer]:
        benchmark = benchmarks[name]
        table = benchmark(options.peer.absolute()) if name == "peers" else benchmark()
        print(f"\n{name}: {benchmark.__doc__}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
