"""A command's input files, and tracking of which options were used to read them.

`cli/__init__.py` defines *role* and *layout*. The files of --labels have the roles "labels 1",
"labels 2" and so on.
"""

import sys
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypedDict, cast

from bayes_prior.cli.arguments.common import DEFAULT_HEADERS, get_option_prefix
from bayes_prior.cli.files.reading import Reader, open_table
from bayes_prior.cli.files.source import Source, open_source
from bayes_prior.cli.files.table import (
    Column,
    Layout,
    NoteCallback,
    ReadSettings,
    Table,
    normalize_header,
)
from bayes_prior.cli.files.years import YearReshaper
from bayes_prior.cli.options import Options
from bayes_prior.errors import InputError

_COLUMN_KINDS = {
    "score": "number",
    "probability": "number",
    "rank": "number",
    "default_rate": "number",
    "obligors": "count",
    "defaults": "count",
}
"""The `Column.kind` of each role whose kind is not "name"."""
_FALLBACK_ROLES = {
    "label": ("default",),
    "default": ("label", "defaults"),
    "score": ("probability",),
}
"""For a role, the other roles whose --ROLE-column option may also name its column."""

OUTPUT_FILE_OPTIONS = ("output", "report", "save")
_OUTPUT_OPTIONS = {"json", "strict", "traceback", *OUTPUT_FILE_OPTIONS}
_DEFAULT_UNUSED_REASON = "has no effect with these files and options"
_UNUSED_REASONS_BY_SUFFIX = {
    "column": "names no column that this command reads from its files",
    "sheet": "needs a workbook",
    "encoding": "needs a text file",
    "quotes": "needs a delimited text file",
    "format": "needs a column of periods",
}
"""Why an option was not used, by the last word of its name."""


class SamplerOptions(TypedDict, total=False):
    draws: int
    tune: int
    target_accept: float


def list_input_names(options: Options) -> dict[str, str]:
    """Return the name of each input file, by its role in the audit record."""
    names = {role: name for role in options.file_roles if (name := vars(options)[role]) is not None}
    label_files = enumerate(getattr(options, "labels", None) or (), 1)
    return names | {f"labels {number}": name for number, name in label_files}


class Inputs:
    """Opens each input file once, by role, and keeps it available until `stack` closes."""

    def __init__(
        self,
        options: Options,
        stack: ExitStack,
        names: dict[str, str] | None = None,
        *,
        is_quiet: bool = False,
    ) -> None:
        """`names` replaces the file names in `options`, and `is_quiet` suppresses notes."""
        self.options, self.names = options, names or list_input_names(options)
        self.label_file_names = {
            role: name for role, name in self.names.items() if role not in options.file_roles
        }
        self._is_quiet = is_quiet
        if not self.label_file_names:
            self.reject_options("needs --labels FILE", "labels_sheet")
        if list(self.names.values()).count("-") > 1:
            raise InputError("Only one file can be standard input (-). Give paths for the others.")
        for role in options.file_roles:
            for setting in ("year", "sheet"):
                if role not in self.names and self.has_option(f"{role}_{setting}"):
                    option = get_option_prefix(role, options.file_roles) + setting
                    raise InputError(
                        f"{option} needs a {role.replace('_', ' ')} file. Give one, or leave "
                        "the option out."
                    )
        distinct_names = dict.fromkeys(self.names.values())
        sources = {name: stack.enter_context(open_source(name)) for name in distinct_names}
        self.sources: dict[str, Source] = {role: sources[name] for role, name in self.names.items()}
        self._printed_notes: set[str] = set()
        self._readers: list[tuple[str, Reader]] = []

    def hash_files(self) -> dict[str, str]:
        return {role: source.compute_sha256() for role, source in self.sources.items()}

    def list_headers(self) -> dict[str, str]:
        """Return the header of each column that was read, keyed as in "reference label".

        A key is the file's role and the column's. For the population it is the column's role alone,
        with "scores" for "score", to match the parameters of `estimate`.
        """
        headers = {}
        for role, reader in self._readers:
            for column, index in reader.column_indices.items():
                name = f"{role} {column.role}".removeprefix("population ")
                headers["scores" if name == "score" else name] = reader.table.header[index].strip()
        return headers

    def has_option(self, option: str) -> bool:
        """Return whether `option` has a value, without marking it as read."""
        return vars(self.options).get(option) is not None

    def reject_options(self, reason: str, *options: str) -> None:
        """Raise an `InputError` with `reason` if any of `options` was given."""
        for option in filter(self.has_option, options):
            raise InputError(f"--{option.replace('_', '-')} {reason}. Leave it out.")

    def get_column_roles(self, role: str) -> set[str]:
        """Return the roles of the columns that have been read from the file `role`."""
        readers = (reader for other_role, reader in self._readers if other_role == role)
        return {column.role for reader in readers for column in reader.column_indices}

    def reject_unused_options(self, *pending: str) -> None:
        """Reject a given option that the command has not read and that applies to no input file.

        `pending` names the options that will be read later.
        """
        used = {role for role, source in self.sources.items() if source.kind == "result"}
        for role, reader in self._readers:
            used |= self._find_applicable_options(role, reader)
        for dest, option in self.options.unread.items():
            if dest not in used | _OUTPUT_OPTIONS | set(pending):
                reason = _UNUSED_REASONS_BY_SUFFIX.get(
                    dest.rpartition("_")[2], _DEFAULT_UNUSED_REASON
                )
                raise InputError(f"{option} {reason}. Leave it out.", parameter=dest)

    def _find_applicable_options(self, role: str, reader: Reader) -> set[str]:
        """Return the file-reading options that apply to `reader`."""
        table, kind = reader.table, self.sources[role].kind
        role = "labels" if role in self.label_file_names else role
        matches = {column: column.match_header(table.header) for column in reader.layout}
        columns = {
            column: normalize_header(name) for column, (name, indices) in matches.items() if indices
        }
        roles = {column.role for column in columns}
        conditions = {
            role: True,
            f"{role}_sheet": kind == "workbook",
            f"{role}_year": "year" in roles,
            "summary_rows": True,
            "encoding": kind in ("text", "zip", "sas7bdat", "xport"),
            "quotes": kind in ("text", "zip") and table.allows_blank_and_summary_rows,
            "decimal": kind != "parquet" or bool(table.sample),
            "period_format": bool(roles & {"year", "period", "periods"}),
        }
        for dest, names in vars(self.options).items():
            if dest.endswith("_column") and names:
                conditions[dest] = any(normalize_header(name) in columns.values() for name in names)
        return {dest for dest, applies in conditions.items() if applies}

    def get_sampler_options(self) -> SamplerOptions:
        """Return the sampler options that were given."""
        names = filter(self.has_option, ("draws", "tune", "target_accept"))
        return cast(SamplerOptions, {name: getattr(self.options, name) for name in names})

    def print_note(self, message: str) -> None:
        """Print `message` to standard error, unless it has been printed before."""
        if not (self._is_quiet or message in self._printed_notes):
            self._printed_notes.add(message)
            print(f"Note: {message}", file=sys.stderr)

    def get_column(self, role: str, *, required: bool = True) -> Column:
        """Return the column `role`, with the headers from --ROLE-column or `DEFAULT_HEADERS`."""
        options = (f"{other_role}_column" for other_role in (role, *_FALLBACK_ROLES.get(role, ())))
        names = tuple(name for option in options for name in vars(self.options).get(option) or ())
        # An optional column keeps its default headers, because another file may use them.
        names += () if names and required else DEFAULT_HEADERS[role]
        return Column(
            role,
            names,
            f"--{role.replace('_', '-')}-column",
            _COLUMN_KINDS.get(role, "name"),
            required,
        )

    def get_period_columns(self, role: str, *, check_single_period: bool) -> list[Column]:
        """Return the period column of the file `role`, as a list that may be empty.

        It is required if an option selects periods. Otherwise it is read only if the file has it
        and `check_single_period` is true, so that the reader rejects several periods.
        """
        is_selected = self.has_option(f"{role}_year")
        return (
            [self.get_column("year", required=is_selected)]
            if is_selected or check_single_period
            else []
        )

    def open_table(self, role: str, layouts: Sequence[Layout]) -> Table:
        return open_table(
            self.sources[role], layouts, self._get_read_settings(role), self.print_note
        )

    def open_period_table(self, role: str, layouts: Sequence[Layout]) -> Table:
        """Open a file that may have a sheet or a column per year, as a long table."""
        source, settings = self.sources[role], self._get_read_settings(role)

        def open_sheet(
            requested: Sequence[Layout], name: str | None, notify: NoteCallback
        ) -> Table:
            return open_table(source, requested, replace(settings, sheet=name), notify)

        def get_columns(*roles: str) -> list[Column]:
            """Return required columns that also accept their default headers."""
            return [replace(self.get_column(name, required=False), required=True) for name in roles]

        keys = get_columns("grade", "rank")
        measures = get_columns("obligors", "defaults", "default_rate", "probability")
        reshaper = YearReshaper(
            source, open_sheet, self.get_column("year"), keys, measures, self.print_note
        )
        return reshaper.open_table(layouts, settings.sheet)

    def create_reader(
        self,
        role: str,
        layout: Layout,
        table: Table | None = None,
        known_grades: Collection[str] = (),
    ) -> Reader:
        """Create a reader for the file `role`. A row of `known_grades` is never a total row."""
        table = table or self.open_table(role, [layout])
        reader = Reader(table, layout, self._get_read_settings(role), self.print_note, known_grades)
        self._readers.append((role, reader))
        return reader

    def _get_read_settings(self, role: str) -> ReadSettings:
        # `vars` does not mark options as read. `_find_applicable_options` checks them.
        options, role = vars(self.options), "labels" if role in self.label_file_names else role
        return ReadSettings(
            decimal={"point": ".", "comma": ","}.get(options["decimal"]),
            encoding=options["encoding"],
            quotes=options["quotes"],
            summary_rows=options["summary_rows"],
            period_format=options["period_format"],
            sheet=options[f"{role}_sheet"],
            year=options.get(f"{role}_year"),
            prefix=get_option_prefix(role, options["file_roles"]),
        )
