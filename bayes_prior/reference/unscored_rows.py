"""Reduction of a population in which some rows may have no verdict.

Such an *unscored* row has a missing or unrecognized score, and is counted in a cell of its own.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from bayes_prior.errors import InputError
from bayes_prior.reference import verdicts
from bayes_prior.reference.population_rows import Rows, read_row_weights, sum_over_batches
from bayes_prior.reference.reference import Reference


def reduce_with_unscored_rows[Result](
    reduce: Callable[[Reference, Rows], Result], reference: Reference, rows: Rows
) -> Result:
    """Call `reduce`, with a cell for unscored rows added to `reference` if `rows` need it.

    If neither `reference` nor `rows` has unscored rows, the population is read once. Otherwise an
    extra pass over all batches checks that more than half of the rows have a score.
    """
    if not reference.has_unscored_cell:
        try:
            return reduce(reference, rows)
        except InputError:  # An error with another cause is raised again by the second call.
            if not reference.supports_unscored_rows:
                raise

    def count_batch(batch: Rows) -> list[tuple[float, float, Counter[str]]]:
        parsed = reference.parse_scores(batch.scores)
        return [parsed.count_unreadable(read_row_weights(batch, len(parsed.values))[2])]

    batches: list[tuple[float, float, Counter[str]]] = sum_over_batches(rows, count_batch, [])
    row_counts, unreadable_counts, texts = zip(*batches, strict=True)
    codes = verdicts.require_mostly_readable(
        sum(row_counts), sum(unreadable_counts), sum(texts, Counter()), reference.predictions
    )
    codes = tuple(sorted({*reference.failure_codes, *codes}))
    return reduce(replace(reference.add_unscored_cell(), failure_codes=codes), rows)
