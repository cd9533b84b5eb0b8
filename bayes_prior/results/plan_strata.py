"""Each row's stratum, from which a plan draws the rows to label.

A *stratum* is a pair of a group and a cell, as one index. `bayes_prior.results` defines both.
"""

from collections.abc import Iterator

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, group_rows, require_aligned
from bayes_prior.reference.population_rows import Batches, Rows
from bayes_prior.results.summary import PosteriorSummary


def read_row_strata(posterior: PosteriorSummary, rows: Rows) -> Iterator[np.ndarray]:
    """Yield by batch each row's stratum, or -1 if it has a label in `rows` or else in the fit."""

    def locate_strata(batch: Rows) -> tuple[np.ndarray, bool]:
        batch = batch.combine_raters()
        require_aligned(batch.scores, **batch.optional_columns)
        values = posterior.reference.read_scores(batch.scores)
        strata, cell_count = np.empty(len(values), np.int64), posterior.counts.row_counts.shape[1]
        for index, members in group_rows(posterior.axis.locate_rows(batch, len(values))):
            cells = posterior.get_group_rows(index).locate_cells(values[members])
            strata[members] = index * cell_count + cells
        if batch.labels is not None:
            labels = Categories.from_column(batch.labels, "labels", len(values), allow_missing=True)
            strata[labels.codes >= 0] = -1
        return strata, batch.labels is not None

    offset, has_labels, positions = 0, False, posterior.label_positions.positions
    is_batched = isinstance(rows.scores, Batches)
    batches = rows.scores.map_batches(locate_strata) if is_batched else [locate_strata(rows)]
    for strata, has_labels in batches:
        if not has_labels and positions is not None:
            is_in_batch = (offset <= positions) & (positions < offset + len(strata))
            strata[positions[is_in_batch] - offset] = -1
        offset += len(strata)
        yield strata
    has_positions = positions is not None and offset == posterior.label_positions.entry_count
    if posterior.labels and not (has_labels or has_positions):
        raise InputError(
            "The fit had labels, and cannot tell which of these rows have them. Give the rows "
            "that were fitted, or pass labels=."
        )
