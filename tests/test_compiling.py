"""The cache of graphs and machine code, in any state of the machine."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pymc as pm
import pytest
from model_checks import assert_density_matches_pymc
from pytensor.configparser import parse_config_string
from toy_model import build_toy_program

import bayes_prior as bp
from bayes_prior import caches
from bayes_prior.inference import native

FIT_SCRIPT = """
import json, os, signal, sys, warnings, numpy, pandas, bayes_prior as bp
import scipy.sparse, scipy.special  # SciPy adds filters for its own warnings on import.
get_settings = lambda: (dict(os.environ), list(warnings.filters))
original_settings = get_settings()
signal.signal = None  # Installing a handler now raises TypeError.
fit = bp.estimate(bp.Reference.from_prevalence(0.5), [0.2, 0.9, 0.3], odds="fixed", rng=0)
assert get_settings() == original_settings
from bayes_prior.inference.native import get_functions
print(json.dumps({
    "median": fit.median,
    "imported_pymc_or_arviz": bool({"pymc", "pytensor", "arviz"} & set(sys.modules)),
    "compiled_kernel": not get_functions().callback.cache_hits,
}))
"""


def run_python(code, **environment):
    """Run `code` in a new process, and return its output. None unsets a variable."""
    variables = {name: str(x) for name, x in (os.environ | environment).items() if x is not None}
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


@pytest.fixture(scope="module")
def warm_run():
    """The expected output of `FIT_SCRIPT` with a full cache."""
    fit = bp.estimate(bp.Reference.from_prevalence(0.5), [0.2, 0.9, 0.3], odds="fixed", rng=0)
    return {"median": fit.median, "imported_pymc_or_arviz": False, "compiled_kernel": False}


@pytest.fixture(scope="module")
def cold_run(warm_run):
    return warm_run | {"imported_pymc_or_arviz": True, "compiled_kernel": True}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "find_cache_directory", lambda: tmp_path)
    return tmp_path


def test_closed_forms_import_neither_pymc_nor_numba():
    code = """
import json, sys, bayes_prior as bp
assert "numpy" not in sys.modules
reference = bp.Reference.from_prevalence(0.5)
bp.total_odds(reference, [0.2, 0.9])
bp.calibrate(reference, [0.2], target=0.1)
print(json.dumps(list({"pymc", "numba"} & set(sys.modules))))
"""
    assert run_python(code) == []


def test_cached_model_with_a_recurrence_loads_without_pymc():
    code = """
import json, sys, bayes_prior as bp
table = bp.example("spam_reference")
reference = bp.Reference.from_scores(table["score"], table["label"])
bp.estimate(reference, table["score"], periods=table.index % 3, odds="fixed", rng=0)
print(json.dumps(list({"pymc", "pytensor"} & set(sys.modules))))
"""
    exec(code, {})
    assert run_python(code) == []


def test_concurrent_processes_fill_the_cache_and_damage_is_repaired(tmp_path, warm_run, cold_run):
    def run_fit(_=None):
        return run_python(FIT_SCRIPT, NUMBA_CACHE_DIR=tmp_path)

    with ThreadPoolExecutor() as executor:
        runs = list(executor.map(run_fit, range(2)))
    assert [run["median"] for run in runs] == [warm_run["median"]] * 2
    assert run_fit() == warm_run
    entries = list((tmp_path / "bayes_prior").iterdir())
    assert [path.suffix for path in entries] == [".cache"] * 2
    for path in entries:
        content = path.read_bytes()
        path.write_bytes(content[:64] + bytes(len(content) - 64))
    assert run_fit() == cold_run
    assert run_fit() == warm_run


def test_fit_needs_no_writable_home_or_cache(tmp_path, cold_run):
    # Permissions do not restrict root, but no user can create a directory inside a file.
    package = Path(bp.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (unwritable := tmp_path / package.name / "__pycache__").touch()
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{FIT_SCRIPT}"
    if sys.platform != "win32":  # There, the user's cache directory does not depend on HOME.
        code += "assert sys.modules['bayes_prior.caches'].find_cache_directory() is None"
    unset = [name for name in os.environ if name.startswith(("XDG_", "MPL", "KMP", "NUMBA_CACHE"))]
    environment = {"HOME": unwritable / "home", "PYTENSOR_FLAGS": "floatX=float32,cxx="}
    assert run_python(code, **dict.fromkeys(unset), **environment) == cold_run


def test_interrupt_during_compilation_exits_with_status_130(tmp_path):
    """The signal arrives inside a callback from LLVM, where Python discards exceptions."""
    code = """
import signal, sys
from llvmlite.binding import ExecutionEngine
from bayes_prior.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
original = ExecutionEngine._find_module_ptr
def interrupt_once(*arguments):
    ExecutionEngine._find_module_ptr = original
    signal.raise_signal(signal.SIGINT)
    return original(*arguments)
ExecutionEngine._find_module_ptr = interrupt_once
sys.exit(main(["estimate", sys.argv[1], "--reference-prevalence", "0.5", "--odds", "fixed"]))
"""
    (tmp_path / "scores.csv").write_text("score\n0.1\n0.3\n0.9\n")
    command = [sys.executable, "-c", code, tmp_path / "scores.csv"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "bayes-prior: Interrupted.\n")


@pytest.mark.parametrize("damage", [lambda x: bytes(len(x)), lambda x: x[:-1], lambda _: b""])
def test_zeroed_truncated_or_empty_entry_is_a_miss(cache_directory, damage):
    caches.write_entry("key", b"content")
    assert (caches.read_entry("key"), caches.read_entry("other key")) == (b"content", None)
    (path,) = cache_directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert caches.read_entry("key") is None


def test_reader_never_sees_a_partly_written_entry(cache_directory):
    contents = [bytes([index]) * 100_000 for index in range(2)]
    caches.write_entry("key", contents[0])
    with ThreadPoolExecutor(2) as executor:
        writes = executor.map(lambda content: caches.write_entry("key", content), contents * 50)
        read_contents = {caches.read_entry("key") for _ in range(100)}
        list(writes)
    # Windows denies reading a file while it is being replaced, which is a miss.
    assert read_contents <= {*contents, *([None] if sys.platform == "win32" else [])}


def test_failed_write_is_ignored_and_leaves_no_file(cache_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    caches.write_entry("key", b"content")
    assert not list(cache_directory.iterdir())


def test_kernel_is_compiled_uncached_if_numbas_configuration_changes(monkeypatch):
    monkeypatch.delattr(numba.config, "reload_config")
    monkeypatch.setattr(native, "_compile_functions", lambda **options: options)
    assert native._load_or_compile() == {"use_cache": False}


def test_loading_the_kernel_restores_numbas_cache_directory():
    original_directory = numba.config.CACHE_DIR
    native.get_functions()
    assert native._load_or_compile().callback.cache_hits == 1
    assert original_directory == numba.config.CACHE_DIR


def test_source_files_are_the_transitive_imports(tmp_path):
    sources = {
        "a/model.py": "from bayes_prior.a import (\n    priors,\n)\nimport bayes_prior.top",
        "a/priors.py": "def f():\n    from bayes_prior.a.deep import x",
        "a/deep.py": "from bayes_prior.a.model import y",
        "top.py": "",
        "a/importer.py": "from bayes_prior.a.model import y",
    }
    (tmp_path / "a").mkdir()
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    expected = {tmp_path / name for name in sources if name != "a/importer.py"}
    assert caches.find_source_files(["a.model"], tmp_path) == expected


def test_graph_key_covers_the_exporter_and_the_exporter_does_not_import_program():
    def get_module_names(module):
        return {path.stem for path in caches.find_source_files([module])}

    assert get_module_names("inference.program") >= {"graph", "symbolic", "tape"}
    assert "program" not in get_module_names("inference.graph")


def test_unwritable_home_is_probed_once_and_a_windows_path_is_quoted(monkeypatch):
    directory, attempts = Path(r"C:\Users\O'Neil, A\Temp"), []

    def deny_access(path, *_):
        attempts.append(path)
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(caches, "_get_temporary_directory", lambda: directory)
        patch.setattr(os, "open", deny_access)
        patch.setenv("PYTENSOR_FLAGS", "floatX=float32")
        with caches.redirect_unwritable_home():
            flags = parse_config_string(os.environ["PYTENSOR_FLAGS"])
    assert (flags, len(attempts)) == ({"base_compiledir": str(directory), "floatX": "float32"}, 1)


def test_coordinate_labels_reach_pymcs_output():
    model = build_toy_program(group=["north", "south"], absent=[1]).build_model()
    with pytest.warns(UserWarning, match="Potentials"):
        prior = pm.sample_prior_predictive(2, model=model, compile_kwargs={"mode": "FAST_COMPILE"})
    assert list(prior["prior"]["rate"]["group"]) == ["north", "south"]
    assert "absent" not in model.coords


def test_initial_values_must_name_the_free_variables():
    program = replace(build_toy_program(), initial_values={"other": (0.0, 1.0)})
    with pytest.raises(ValueError, match="initial_values"):
        program.build_log_density(jacobian=True)


@pytest.mark.parametrize("odds", ["fixed", "drifting"])
def test_reparameterized_model_matches_pymc(spam_reference, monkeypatch, odds):
    def check_program(specification, *_):
        assert_density_matches_pymc(specification.program, points=1)
        raise StopIteration

    scores = bp.example("spam_population")["score"]
    monkeypatch.setattr("bayes_prior.estimation.fit_model", check_program)
    with pytest.raises(StopIteration):
        bp.estimate(spam_reference, scores, periods=np.arange(len(scores)) % 3, odds=odds)
