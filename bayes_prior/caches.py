"""The disk cache of graphs and machine code, and imports of libraries that have their own caches.

Any directory may be read-only, damaged, or in use by another process.
"""

import atexit
import hashlib
import importlib
import os
import re
import secrets
import shlex
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from bayes_prior.atomic import reserve_temporary_path

_PACKAGE_DIRECTORY = Path(__file__).parent
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_COMPILER_LIBRARIES = ("pymc", "pytensor", "numba", "numpy")
_IMPORT_PATTERN = re.compile(
    r"^ *(?:from|import) bayes_prior([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)
_settings_lock = threading.RLock()


def read_entry(key: object) -> bytes | None:
    """Return the content cached under `repr(key)`, or None if it is absent or damaged."""
    if path := _get_entry_path(key):
        with suppress(OSError):
            stored = path.read_bytes()
            checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
            if checksum == hashlib.sha256(content).digest():
                return content
    return None


def write_entry(key: object, content: bytes) -> None:
    """Cache `content` atomically under `repr(key)`. A failure, such as a full disk, is ignored."""
    if path := _get_entry_path(key):
        with suppress(OSError), reserve_temporary_path(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
            temporary_path.replace(path)


def _get_entry_path(key: object) -> Path | None:
    name = f"{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.cache"
    return directory / name if (directory := find_cache_directory()) else None


def find_cache_directory() -> Path | None:
    """Return the first writable candidate for the cache directory, or None if there is none."""
    for directory in _list_candidate_directories():
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if _is_writable(directory):
                return directory
    return None


def _list_candidate_directories() -> Iterator[Path]:
    if numba_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(numba_directory, "bayes_prior")
    yield _PACKAGE_DIRECTORY / "__pycache__"
    import platformdirs

    yield platformdirs.user_cache_path("bayes_prior", appauthor=False)


def _is_writable(directory: Path) -> bool:
    """Try once to create a file. On Windows, `tempfile` retries almost indefinitely."""
    probe_path = directory / f".{secrets.token_hex(8)}"
    try:
        probe_path.touch(exist_ok=False)
        probe_path.unlink()
    except OSError:
        return False
    return True


@cache
def hash_sources(*modules: str) -> str:
    """Hash `modules`, their imports from this package, and the Python and library versions."""
    from importlib.metadata import version

    sources = [path.read_bytes() for path in sorted(find_source_files(modules))]
    versions = [sys.version, *map(version, _COMPILER_LIBRARIES)]
    return hashlib.sha256(repr((sources, versions)).encode()).hexdigest()


def find_source_files(
    modules: Iterable[str], package_directory: Path = _PACKAGE_DIRECTORY
) -> set[Path]:
    """Return the files of modules such as "inference.tape", and of their transitive imports."""
    paths, pending_modules = set(), list(modules)
    while pending_modules:
        path = package_directory / f"{pending_modules.pop().strip('.').replace('.', '/')}.py"
        if path not in paths and path.is_file():
            paths.add(path)
            for parent, names in _IMPORT_PATTERN.findall(path.read_text("utf-8")):
                pending_modules += [parent, *(f"{parent}.{x}" for x in re.findall(r"\w+", names))]
    return paths


@contextmanager
def preserve_settings() -> Iterator[None]:
    """Restore the environment variables and the warning filters, which imports can change."""
    with _settings_lock, warnings.catch_warnings():
        original_environment = dict(os.environ)
        try:
            yield
        finally:
            for name in os.environ.keys() - original_environment.keys():
                del os.environ[name]
            os.environ.update(original_environment.items() - os.environ.items())


@contextmanager
def redirect_unwritable_home() -> Iterator[None]:
    """Wrap imports of PyTensor, ArviZ or Matplotlib, which write to the home directory.

    If home is not writable, they use a temporary directory. Settings are restored afterwards.
    """
    with preserve_settings():
        if not _is_home_writable():
            directory = str(_get_temporary_directory())
            os.environ.setdefault("XDG_CACHE_HOME", directory)
            os.environ.setdefault("MPLCONFIGDIR", directory)
            # PyTensor splits its flags as a shell would, and keeps the later of two values.
            flags = [f"base_compiledir={shlex.quote(directory)}", os.environ.get("PYTENSOR_FLAGS")]
            os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
        yield


def import_pymc() -> None:
    """Import PyMC with `redirect_unwritable_home`. Call this before any other import of PyMC."""
    with redirect_unwritable_home():
        importlib.import_module("pymc")


def _is_home_writable() -> bool:
    try:
        return _is_writable(Path.home())
    except RuntimeError:  # The user has no home directory.
        return False


@cache
def _get_temporary_directory() -> Path:
    """Return a directory that is deleted when the process exits."""
    directory = tempfile.mkdtemp(prefix="bayes-prior-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
