"""Detection of total and mean rows in a table by grade, from their names and counts."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, RowError, to_key

_SUM_NAMES = (
    "totals?|totale|totaal|totalt|sum|summe|summa|suma|soma|somme|gesamt|insgesamt|gesamtergebnis|"
    "razem|celkem|toplam|итого|всего|合计|总计|合計"
)
_MEAN_NAMES = "mean|average|avg|mittelwert|durchschnitt|moyenne|media|média|promedio|среднее|平均"
TOTAL_PATTERN = re.compile(
    rf"(grand |sub-?|zwischen)?({_SUM_NAMES})( général| general)?( ?:)?"
    r"|all( grades| ratings)?|overall",
    re.IGNORECASE,
)
"""Names that always denote a total."""
MEAN_PATTERN = re.compile(rf"(weighted |overall )?({_MEAN_NAMES})( ?[:.])?", re.IGNORECASE)
POSSIBLE_TOTAL_PATTERN = re.compile(
    rf"(.*\W)?(sub-?)?({_SUM_NAMES}|all|overall)(\W.*)?", re.IGNORECASE
)
"""Names that may denote a total ("Total investment grade") or a grade ("Total loss")."""


def find_total_rows(
    grades: object,
    counts: Sequence[np.ndarray] = (),
    groups: object = None,
    known: Collection[str] = (),
) -> np.ndarray:
    """Return a mask of the summary rows. Raise `RowError` if a "Total" is not a sum of rows.

    Parameters
    ----------
    counts
        Obligor counts and, optionally, default counts. If empty, only `TOTAL_PATTERN` applies.
    groups
        Each row's period or segment. A total is the sum of rows of its own group, or of all rows.
        A group named "Total" may be the sum of the other groups, grade by grade.
    known
        Names that are never treated as totals.
    """
    categories = Categories.from_column(grades, "grades", None)
    is_named_total = _match_names(categories, TOTAL_PATTERN, known)
    if not counts:
        return is_named_total
    table, codes = np.column_stack(counts), np.zeros(len(is_named_total), int)
    in_total_group = np.zeros(len(is_named_total), bool)
    if groups is not None:
        grouped = Categories.from_column(groups, "groups", len(is_named_total), allow_missing=True)
        codes, in_total_group = grouped.codes, _find_total_group(grouped, categories, table)
    is_named_mean = _match_names(categories, MEAN_PATTERN, known)
    is_possible_total = _match_names(categories, POSSIBLE_TOTAL_PATTERN, known)
    is_total = is_named_total | is_named_mean | is_possible_total

    def is_confirmed(row: int) -> bool:
        """Return whether the counts in `row` are the mean or the sum that its name implies."""
        is_grade = ~is_total & ~in_total_group
        in_group = is_grade & (codes == codes[row])
        above, below = table[:row][in_group[:row]], table[row:][in_group[row:]]
        if is_named_mean[row]:
            is_last = len(above) > 1 and not len(below)
            return is_last and bool((np.abs(table[row] - above.mean(axis=0)) <= 0.5).all())
        # A single count can equal the adjacent row's by chance, so require a sum of two rows.
        start = int(not is_named_total[row] and (len(counts) == 1 or not table[row].all()))
        sums = [table[in_group].sum(axis=0), table[is_grade].sum(axis=0)]
        sums += [*above[::-1].cumsum(axis=0)[start:], *below.cumsum(axis=0)[start:]]
        return bool((table[row] == sums).all(axis=1).any())

    # Unmark grades such as "Total loss" first, since the true totals include them.
    for code in dict.fromkeys(categories.codes[is_total & ~is_named_total]):
        rows = categories.codes == code
        if not all(map(is_confirmed, np.flatnonzero(rows & ~in_total_group).tolist())):
            is_total = is_total & ~rows
    for row in np.flatnonzero(is_named_total & ~in_total_group).tolist():
        if not is_confirmed(row):
            grade_sums = table[~is_total & ~in_total_group & (codes == codes[row])].sum(axis=0)
            column_index = int((table[row] != grade_sums).argmax())
            raise RowError(
                f"The {categories.names[categories.codes[row]]!r} row has "
                f"{table[row, column_index]:,.0f} {('obligors', 'defaults')[column_index]}, but "
                f"the grades add to {grade_sums[column_index]:,.0f}",
                row,
                "Correct the table, or remove that row.",
            )
    return is_total | in_total_group


def reject_unnamed_totals(names: np.ndarray, counts: np.ndarray, groups: np.ndarray) -> None:
    """Raise `InputError` if a row is the sum of adjacent rows of its group.

    The columns of `counts` are obligors and defaults. A row is exempt if it is named like a grade
    (B+ or R3), or has at most two defaults, since it may then equal a sum by chance.
    """
    for row in np.flatnonzero(counts[:, 1] > 2):
        if re.search(r"\d|^[A-H]{1,3}[-+]?$", names[row], re.IGNORECASE):
            continue
        in_group = groups == groups[row]
        above, below = counts[:row][in_group[:row]], counts[row:][in_group[row:]][1:]
        sums = np.vstack([above[::-1].cumsum(axis=0)[1:], below.cumsum(axis=0)[1:]])
        if (sums == counts[row]).all(axis=1).any():
            raise InputError(
                f"The {names[row]!r} row is the sum of the rows beside it. Remove it, or call it "
                "Total. If it is a grade, give every grade a rank."
            )


def _match_names(
    categories: Categories, pattern: re.Pattern[str], known: Collection[str] = ()
) -> np.ndarray:
    matches = [
        text not in known and bool(pattern.fullmatch(text))
        for text in map(to_key, categories.names)
    ]
    return np.array([*matches, False])[categories.codes]


def _find_total_group(groups: Categories, grades: Categories, table: np.ndarray) -> np.ndarray:
    """Return a mask of the group named "Total", if it sums the other groups in every grade."""
    rows = _match_names(groups, TOTAL_PATTERN)
    if not rows.any():
        return rows
    is_grade, signs = ~_match_names(grades, TOTAL_PATTERN), np.where(rows, -1, 1)
    residuals = [
        np.bincount(grades.codes[is_grade], (signs * counts)[is_grade]) for counts in table.T
    ]
    return rows & (not np.any(residuals))
