"""The audit record and the seed, which make a result reproducible."""

import platform
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from numbers import Integral

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Table

type Seed = int | np.random.Generator | np.random.RandomState | None

_PACKAGES = ["bayes-prior", "pymc", "pytensor", "nutpie", "numba", "numpy", "scipy"]


@cache
def get_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


@dataclass(frozen=True)
class Audit:
    """The inputs' SHA-256, the options, the seed, the package versions and the call of a result.

    Attributes
    ----------
    outputs
        The SHA-256 of each file that the `bayes-prior` command wrote, by command-line option.
    headers
        The header of each input column that has one, by its parameter.
    """

    inputs: Mapping[str, str]
    options: Mapping[str, str]
    seed: int | None
    command: str
    versions: Mapping[str, str] = field(default_factory=lambda: dict(get_versions()))
    outputs: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)


def build_audit_record(
    function_name: str,
    inputs: Mapping[str, str | None],
    seed: int | None,
    *column_names: str,
    columns: Table = None,
    **options: object,
) -> Audit:
    """Record a call of `bp.<function_name>`. Each of `options` is given as its source code.

    `inputs` has the SHA-256 of each positional argument, and `column_names` names the keyword
    arguments that are columns. `columns` has the input columns by parameter, of which only the
    headers are recorded.
    """
    names = {name: getattr(column, "name", None) for name, column in (columns or {}).items()}
    arguments = [*inputs, *(f"{name}={name}" for name in column_names)]
    arguments += [
        f"{name}={code}" for name, code in {**options, "rng": seed}.items() if code is not None
    ]
    return Audit(
        {name: digest for name, digest in inputs.items() if digest},
        {name: str(code).strip("'") for name, code in options.items() if code is not None},
        seed,
        f"bp.{function_name}({', '.join(arguments)})",
        headers={name: header for name, header in names.items() if isinstance(header, str)},
    )


def resolve_seed(rng: Seed) -> int:
    """Return an integer seed for the audit record, from a seed, a generator or None."""
    if rng is None:
        return secrets.randbits(32)
    if isinstance(rng, Integral) and int(rng) >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**32))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"rng is {rng!r}. Give a non-negative integer seed, or a Generator.", parameter="rng"
        ) from error
