"""A result's draws as an `xarray.DataTree` that follows ArviZ's schema.

In this module a *group* is a node of the tree, such as `posterior`. `Axis.groups` is unrelated.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_prior.inference.nuts import CHAIN_COUNT, MAX_TREE_DEPTH
from bayes_prior.inference.program import LOG_PRIOR
from bayes_prior.inputs.columns import Name
from bayes_prior.results.axis import Axis

if TYPE_CHECKING:
    import xarray

type Variables = Mapping[str, tuple[np.ndarray, *tuple[Axis, ...]]]
"""Each variable's values, with the chains concatenated, and the axes of one draw."""

_ARVIZ_STATISTIC_NAMES = {"logp": "lp", "depth": "tree_depth"}


@dataclass(frozen=True)
class Observed:
    """Counts that a model was fitted to, and `predicted` ones with a row for each draw."""

    values: np.ndarray
    dims: tuple[str, ...]
    predicted: np.ndarray


@dataclass(frozen=True)
class ModelGroups:
    """The tree's groups that need the model, and are computed on first use.

    `coords` has the labels of the dimensions of `observed`. Each entry of `log_likelihood` has a
    dimension for the draws, and then the dimensions of the observed variable of the same name.
    """

    observed: Mapping[str, Observed] = field(default_factory=dict)
    coords: Mapping[str, tuple[Name, ...]] = field(default_factory=dict)
    log_likelihood: Mapping[str, np.ndarray] = field(default_factory=dict)
    log_prior: Variables = field(default_factory=dict)
    prior: Variables = field(default_factory=dict)
    prior_predictive: Mapping[str, np.ndarray] = field(default_factory=dict)


def build_datatree(
    variables: Variables, statistics: Mapping[str, np.ndarray], model: ModelGroups
) -> xarray.DataTree:
    """Build the tree. Without sampler `statistics`, the draws are presented as a single chain."""
    import xarray

    axes = {
        name: [
            Axis(dim, model.coords.get(dim) or tuple(range(size)))
            for dim, size in zip(x.dims, x.values.shape, strict=True)
        ]
        for name, x in model.observed.items()
    }

    def label_like_observed(arrays: Mapping[str, np.ndarray]) -> Variables:
        return {name: (values, *axes[name]) for name, values in arrays.items()}

    sample_stats = {_ARVIZ_STATISTIC_NAMES.get(x, x): (y.ravel(),) for x, y in statistics.items()}
    if "tree_depth" in sample_stats:
        sample_stats["reached_max_treedepth"] = (sample_stats["tree_depth"][0] >= MAX_TREE_DEPTH,)
    log_prior: Variables
    log_prior = {"parameters": sample_stats.pop(LOG_PRIOR)} if LOG_PRIOR in sample_stats else {}
    posterior_groups = {
        "posterior": variables,
        "sample_stats": sample_stats,
        "posterior_predictive": label_like_observed(
            {n: x.predicted for n, x in model.observed.items()}
        ),
        "log_likelihood": label_like_observed(model.log_likelihood),
        "log_prior": log_prior and {**log_prior, **model.log_prior},
    }
    prior_groups = {
        "prior": model.prior,
        "prior_predictive": label_like_observed(model.prior_predictive),
    }
    datasets = {
        name: _build_dataset(group, CHAIN_COUNT if statistics and name in posterior_groups else 1)
        for name, group in (posterior_groups | prior_groups).items()
        if group
    }
    if model.observed:
        counts = {name: x.values.round().astype(int)[None] for name, x in model.observed.items()}
        dataset = _build_dataset(label_like_observed(counts), 1)
        datasets["observed_data"] = dataset.isel(chain=0, draw=0, drop=True)
    return xarray.DataTree.from_dict(datasets)


def _build_dataset(variables: Variables, chain_count: int) -> xarray.Dataset:
    import xarray

    data: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    coords: dict[str, np.ndarray] = {}
    for name, (draws, *axes) in variables.items():
        dims = {
            x.name: x.distinct_labels
            for axis in axes
            for x in (axis.groups, axis.class_axis)
            if x.name
        }
        chains = draws.reshape(chain_count, -1, *map(len, dims.values())).copy()
        coords |= {"chain": np.arange(chain_count), "draw": np.arange(chains.shape[1])}
        coords |= {dim: _build_coordinate(labels) for dim, labels in dims.items()}
        data[name] = (("chain", "draw", *dims), chains)
    return xarray.Dataset(data, coords)


def _build_coordinate(labels: tuple[Name, ...]) -> np.ndarray:
    """Convert `labels` to one dtype, since a netCDF variable cannot mix numbers and text."""
    index = pd.Index(list(labels), tupleize_cols=False)
    values = np.asarray(index)
    return values if values.dtype.kind in "ifM" else np.array(index.astype(str), str)
