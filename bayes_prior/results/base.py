"""The base class of results: the verdict, text and HTML display, and saving."""

import datetime
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayes_prior.printing import to_printable
from bayes_prior.renderers import RENDERERS
from bayes_prior.results import storage
from bayes_prior.results.check import Check
from bayes_prior.results.datatree import ModelGroups, Variables, build_datatree
from bayes_prior.results.formatting import format_table, render_html, render_table, to_json_types
from bayes_prior.results.provenance import Audit

_MAX_PRINTED_ROWS = 30
_FAILURE_HEADLINES = {
    "computation": "Do not rely on this result: the computation failed a check.",
    "assumption": "Do not rely on this result: the data contradict its assumption.",
    "information": "Use this result with care.",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(ABC):
    """The base class of every result.

    Attributes
    ----------
    checks
        Each check by name.
    audit
        The input hashes, options, seed and package versions that reproduce the result.
    statistics
        The sampler's statistics by name, which ArviZ reads as `sample_stats`.
    """

    checks: Mapping[str, Check]
    audit: Audit
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)

    title: ClassVar[str]

    def __post_init__(self) -> None:
        storage.freeze_record(self)

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks.values())

    @property
    def reliable(self) -> bool:
        """Whether every check passed, apart from tests of assumptions that the model does not make.

        For example, drifting odds do not assume prior shift, which `mixture_fit` tests.
        """
        return all(
            check.passed or self._is_failure_modelled(name) for name, check in self.checks.items()
        )

    def _is_failure_modelled(self, name: str) -> bool:
        """Return whether the model allows for what a failure of the check `name` shows."""
        return False

    @property
    def verdict(self) -> str:
        """A summary of the checks, which says whether the result is reliable."""
        for kind, headline in _FAILURE_HEADLINES.items():
            failed = [
                check.message
                for name, check in self.checks.items()
                if check.kind == kind and not (check.passed or self._is_failure_modelled(name))
            ]
            if failed:
                return " ".join([headline, *failed])
        return self._format_passed_checks()

    @property
    def datatree(self) -> Any:
        """The draws as an `xarray.DataTree`, for ArviZ. The first access may sample the prior."""
        return build_datatree(self._collect_draws(), self.statistics, self._model_groups)

    @cached_property
    def _model_groups(self) -> ModelGroups:
        return self._collect_model_groups()

    @abstractmethod
    def answer(self) -> str:
        """Return the main estimate as one sentence."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """Return the main estimates as a table."""

    def list_notes(self) -> list[str]:
        """Return the sentences that are printed below the table."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates, checks and audit record, in the types of strict JSON."""
        checks = {name: vars(check) for name, check in self.checks.items()}
        metadata = {"passed": self.passed, "checks": checks, "audit": vars(self.audit)}
        return to_json_types({"verdict": self.verdict, **self._collect_figures(), **metadata})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `bayes_prior.load` and ArviZ can open."""
        tree = build_datatree(self._collect_draws(), self.statistics, ModelGroups())
        storage.save_result(self, tree, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        portfolio: str | None = None,
        date: datetime.date | str | None = None,
        author: str | None = None,
        positive: str | None = None,
    ) -> None:
        """Write one offline HTML file for a reader who did not run the job.

        Parameters
        ----------
        path
            The output file. It is unchanged if any part of the report fails.
        title, portfolio, date, author
            The header fields. `title` defaults to the kind of result, and `date` to today.
        positive
            The name of the positive class, by default its label. The value "default" (as of a
            loan) selects credit-risk terminology, which a result by grade uses if this is None.
        """
        RENDERERS["report"](
            self,
            path,
            title=title,
            portfolio=portfolio,
            date=date,
            author=author,
            positive=positive,
        )

    @abstractmethod
    def _format_passed_checks(self) -> str:
        """Return the verdict for a result that is `reliable`."""

    @abstractmethod
    def _collect_figures(self) -> dict[str, Any]:
        """Return the entries of `to_dict` that are specific to this kind of result."""

    def _collect_draws(self) -> Variables:
        """Return the draws by variable name, with the chains concatenated."""
        return {}

    def _collect_model_groups(self) -> ModelGroups:
        return ModelGroups()

    def _list_tables(self) -> list[pd.DataFrame]:
        """Return the tables that are printed."""
        return [self.table()]

    def _list_headlines(self) -> list[str]:
        return [self.answer(), self.verdict] if self.reliable else [self.verdict, self.answer()]

    def _tabulate_checks(self) -> pd.DataFrame:
        rows = [
            (name, "passed" if check.passed else "FAILED", check.message)
            for name, check in self.checks.items()
        ]
        return pd.DataFrame(rows, columns=["check", "result", "finding"])

    def __repr__(self) -> str:
        first, second = (
            textwrap.fill(text, 100, break_on_hyphens=False) for text in self._list_headlines()
        )
        notes = [textwrap.fill(text, 100, break_on_hyphens=False) for text in self.list_notes()]
        kinds: dict[str, list[str]] = {}
        for name, check in self.checks.items():
            kinds.setdefault(check.kind, []).append(f"{name} {'ok' if check.passed else 'FAILED'}")
        checks = [
            f"{kind.capitalize() + ':':<13}{', '.join(names)}" for kind, names in kinds.items()
        ]
        parts = [
            f"{first}\n{second}",
            *(render_table(table, _MAX_PRINTED_ROWS) for table in self._list_tables()),
            "\n".join(notes + checks),
        ]
        return to_printable("\n\n".join(parts).rstrip())

    def _repr_html_(self) -> str:
        tables = [*map(format_table, self._list_tables()), self._tabulate_checks()]
        return render_html(" ".join(self._list_headlines()), tables, self.list_notes())
