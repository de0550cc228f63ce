"""A dataset under construction, in which the tables that are not yet drawn have no rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import NO_ROW, GroupIndex
from synthwright.core.table import Table


def create_draft(training: Dataset) -> Dataset:
    """Return the public tables of `training`, and its private tables with no row and no column."""
    draft = training
    for name in training.schema.private_names:
        draft = allocate_rows(draft, name, 0)
    return draft


def allocate_rows(
    draft: Dataset, name: str, row_count: int, links: Mapping[ForeignKey, Ints] | None = None
) -> Dataset:
    """Give the table `name` `row_count` rows with no column, and blank keys except `links`."""
    blank_links = {key: np.full(row_count, NO_ROW) for key in draft.schema[name].foreign_keys}
    table = Table((), pd.DataFrame(index=range(row_count)))
    return set_links(draft.replace_tables({name: table}), {**blank_links, **(links or {})})


def set_links(draft: Dataset, links: Mapping[ForeignKey, Ints]) -> Dataset:
    """Return `draft` with the parent row indices `links`."""
    return replace(draft, parent_rows={**draft.parent_rows, **links})


def find_sibling_groups(dataset: Dataset, name: str) -> GroupIndex:
    """Group the rows of table `name`, which are sorted by owner. With no owner, each is alone."""
    key, table = dataset.schema.get_owner_key(name), dataset.tables[name]
    owner_rows = np.arange(len(table)) if key is None else dataset.parent_rows[key]
    return GroupIndex.from_table(replace(table, units=owner_rows))


def sort_siblings(dataset: Dataset, name: str, sort_keys: np.ndarray | None = None) -> Dataset:
    """Sort the rows of table `name` by owner and then by `sort_keys`; by default, by its time."""
    key, time_column = dataset.schema.get_owner_key(name), dataset.schema[name].time
    if key is None:
        return dataset
    if sort_keys is None and time_column in dataset.tables[name].names:
        sort_keys = dataset.tables[name].get_numbers(time_column)
    order = np.lexsort([*([] if sort_keys is None else [sort_keys]), dataset.parent_rows[key]])
    return dataset.take_rows({name: order})
