"""Parsing cells as numbers and as names."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_prior.cli.files.table import Cells
from bayes_prior.inputs.columns import RowError, to_key

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "<na>"}
"""Lower-case spellings of a missing value."""

UNCALCULATED = "#UNCALCULATED"
"""Replaces a formula that has no calculated value."""

_MISSING_NAME_PATTERN = re.compile(
    r"\.|#(N/A|NV|UNCALCULATED|NAME\?|(DIV/0|VALUE|WERT|REF|NUM|NULL|SPILL|CALC)!)"
)
"""The missing value of SAS and Stata, and spreadsheet errors."""

_DECIMAL_MARK_NAMES = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?=[{mark}]?\d)"
        rf"(?P<integer>\d*|[1-9]\d{{0,2}}(?P<separator>[{other} '’])"
        rf"(?:\d{{2,3}}(?P=separator))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<exponent>[-+]?\d{{1,4}}))? ?(?P<percent>%?)",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_REDUNDANT_SUFFIX_PATTERN = re.compile(r"^([+-]?\d+)\.0$|[ T]00:00:00(?:\.0+)?$")


def parse_number(cell: str) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark with which it is a valid number."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    if cell.lower().lstrip("+-") in ("inf", "infinity") and cell[1] not in "+-":
        return dict.fromkeys(_DECIMAL_MARK_NAMES, float(cell))
    values_by_mark = {}
    for mark, pattern in _NUMBER_PATTERNS.items():
        if parts := pattern.fullmatch(cell):
            integer_part = parts["integer"].replace(parts["separator"] or " ", "")
            # Shifting the exponent avoids the rounding error of a division by 100.
            exponent = int(parts["exponent"] or 0) - 2 * len(parts["percent"])
            number = f"{parts['sign']}{integer_part}.{parts['fraction'] or 0}e{exponent}"
            values_by_mark[mark] = float(number)
    return values_by_mark


def detect_decimal_mark(cells: Iterable[object]) -> str | None:
    """Return the decimal mark that the unambiguous cells agree on, or None."""
    cells_with_mark = {
        cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell)
    }
    implied_marks = {
        mark
        for cell in cells_with_mark
        if len(values_by_mark := parse_number(cell)) == 1
        for mark in values_by_mark
    }
    return implied_marks.pop() if len(implied_marks) == 1 else None


@dataclass(frozen=True)
class NumberParser:
    """Parses the cells of one column as floats.

    Attributes
    ----------
    decimal_mark
        The column's decimal mark, if known. It resolves ambiguous cells such as 1.234.
    is_mark_explicit
        Whether --decimal set the mark. Cells with the other mark are then rejected.
    is_count
        Whether the column holds counts.
    is_comma_delimited
        Whether the file's delimiter is a comma, which makes decimal commas unlikely.
    file_decimal_mark
        The decimal mark detected across all of the file's columns.
    allows_text
        Whether a blank or non-numeric cell is NaN. An ambiguous number is still an error.
    """

    header: str
    decimal_mark: str | None
    is_mark_explicit: bool = False
    is_count: bool = False
    is_comma_delimited: bool = False
    file_decimal_mark: str | None = None
    allows_text: bool = False

    def __call__(self, cells: Cells, allow_missing: np.ndarray) -> np.ndarray:
        """Parse `cells`. An invalid cell is NaN where `allow_missing` is true, else an error."""
        if isinstance(cells, list):
            values = np.array([self._parse_cell(cell) for cell in cells], float)
        elif pa.types.is_dictionary(cells.type):
            return self(cells.dictionary_decode(), allow_missing)
        elif pa.types.is_decimal(cells.type):
            # Cast through text, because Arrow's direct cast is not correctly rounded.
            values = cells.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        elif _is_numeric(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            values = self._parse_text(to_text(cells))
        is_invalid = np.isnan(values) & ~allow_missing
        if self.allows_text and is_invalid.any():
            texts = to_text(cells).filter(is_invalid).dictionary_encode()
            is_error = [
                text == UNCALCULATED or bool(parse_number(text))
                for text in texts.dictionary.to_pylist()
            ]
            is_invalid[is_invalid] = np.array(is_error)[texts.indices.to_numpy()]
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise self._build_error(to_text(cells[row : row + 1])[0].as_py().strip(), row)
        return values

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        with suppress(pa.ArrowInvalid):
            if self.is_count or self.decimal_mark is None:
                if pc.all(pc.ascii_is_decimal(cells)).as_py():
                    return cells.cast(pa.float64()).to_numpy()
            elif not pc.any(pc.match_substring(cells, _OTHER_MARK[self.decimal_mark])).as_py():
                if self.decimal_mark == ",":
                    return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy()
                return cells.cast(pa.float64()).to_numpy()
        has_digits = pc.match_substring_regex(cells, r"(?i)\pN|inf").to_numpy(zero_copy_only=False)
        if not has_digits.all():  # Arrow may be able to cast the cells that have digits.
            values = np.full(len(cells), np.nan)
            values[has_digits] = self._parse_text(cells.filter(has_digits))
            return values
        encoded = cells.dictionary_encode()
        distinct = np.array(list(map(self._parse_cell, encoded.dictionary.to_pylist())), float)
        return distinct[encoded.indices.to_numpy()]

    def _parse_cell(self, cell: object) -> float:
        """Return the value of `cell`, or NaN if it is not a number or is ambiguous."""
        if isinstance(cell, int | float):
            return cell
        values_by_mark = parse_number(str(cell))
        if self.is_mark_explicit:
            return values_by_mark.get(self.decimal_mark or "", np.nan)
        if len(set(values_by_mark.values())) == 1:
            return values_by_mark.popitem()[1]
        mark = self.decimal_mark or self.file_decimal_mark
        if not self.decimal_mark and not self.is_comma_delimited and str(mark) in str(cell):
            # Another column's mark is no evidence: 161.300 may be 161300 beside a PD of 0.02.
            return np.nan
        if mark is None and self.is_comma_delimited and (not self.is_count or "," in str(cell)):
            mark = "."
        value = values_by_mark.get(mark or "", np.nan)
        return np.nan if self.is_count and value % 1 else value

    def _build_error(self, cell: str, row: int) -> RowError:
        values_by_mark, prefix = parse_number(cell), f"Column {self.header!r} has"
        if cell in ("", UNCALCULATED):
            return build_missing_error(self.header, row, cell)
        if not values_by_mark:
            remedy = "Correct that cell, or remove its row."
            return RowError(f"{prefix} {cell!r:.60}, which is not a number", row, remedy)
        alternatives = (
            f"--decimal {_DECIMAL_MARK_NAMES[mark]} to read {value:.15g}"
            for mark, value in values_by_mark.items()
        )
        problem = "is ambiguous" if len(values_by_mark) > 1 else "has the other decimal mark"
        return RowError(
            f"{prefix} {cell!r:.60}, which {problem}", row, f"Give {', or '.join(alternatives)}."
        )


def is_mostly_text(cells: Cells) -> bool:
    """Return whether over half of the non-missing cells are non-numeric text."""
    values = cells if isinstance(cells, list) else cells.to_pylist()
    non_missing = [
        cell for cell in values if cell is not None and to_key(cell).lower() not in MISSING_VALUES
    ]
    text_count = sum(isinstance(cell, str) and not parse_number(cell) for cell in non_missing)
    return 2 * text_count > len(non_missing)


def build_missing_error(header: str, row: int, cell: str) -> RowError:
    if cell == UNCALCULATED:
        remedy = "Recalculate and save the workbook in a spreadsheet program, or write values."
        return RowError(f"Column {header!r} has a formula that was never calculated", row, remedy)
    problem = f"the missing value {cell!r}" if cell else "a blank cell"
    return RowError(f"Column {header!r} has {problem}", row, "Fill it in, or remove its row.")


def to_text(cells: Cells) -> pa.Array:
    """Convert `cells` to strings, with "" for missing values."""
    if isinstance(cells, list):
        texts = [cell if isinstance(cell, str) else to_key(cell) for cell in cells]
        return pa.array(texts, pa.string())
    if has_period_type(cells):
        return pa.array(cells.to_pandas().astype("string"), pa.string()).fill_null("")
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    try:
        return cells.cast(pa.string()).fill_null("")
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        return to_text(["" if cell is None else cell for cell in cells.to_pylist()])


def normalize_name(cell: str) -> str:
    """Trim `cell`, and drop an integer's ".0" or a time of midnight. A missing name becomes ""."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    if _MISSING_NAME_PATTERN.fullmatch(cell):
        return ""
    return _REDUNDANT_SUFFIX_PATTERN.sub(r"\1", cell)


def parse_label(cell: str) -> str:
    """Normalize a label, mapping spellings such as 1,0 and 1.00 to "1", and likewise for 0."""
    match = re.fullmatch(r"([01])[.,]0+(e[-+]?0+)?", label := normalize_name(cell), re.IGNORECASE)
    return match[1] if match else label


def parse_names(cells: Cells, parse: Callable[[str], str] = normalize_name) -> pa.DictionaryArray:
    """Dictionary-encode normalized names, null if blank. 2020.0 is 2020; 01 and NA are kept."""
    if not isinstance(cells, list) and pa.types.is_decimal(cells.type):
        cells = pc.replace_substring_regex(to_text(cells), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if isinstance(cells, list) or not pa.types.is_integer(cells.type):
        cells = to_text(cells)
    encoded = cells.dictionary_encode(null_encoding="encode")
    names = [parse(cell) or None for cell in to_text(encoded.dictionary).to_pylist()]
    merged = pa.array(names, "string").dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(encoded.indices), merged.dictionary)


def has_period_type(cells: pa.Array) -> bool:
    return getattr(cells.type, "extension_name", "") == "pandas.period"


def _is_numeric(data_type: pa.DataType) -> bool:
    return (
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_boolean(data_type)
    )
