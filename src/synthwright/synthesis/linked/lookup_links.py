"""Foreign keys into a public table, drawn as a category whose levels are its rows."""

from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import NO_ROW, concat_columns
from synthwright.core.related_columns import (
    AncestorColumn,
    RowIndex,
    StoredColumn,
    build_category_table,
    compute_related_columns,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table, encode_levels
from synthwright.core.unit_counts import count_units_per_code
from synthwright.synthesis.linked.checks import RelationCheck
from synthwright.synthesis.linked.context import list_stored_columns
from synthwright.synthesis.linked.links import (
    LinkConstraints,
    LinkDescriptionModel,
    fit_description_model,
)
from synthwright.synthesis.linked.stage_fitter import TableFitInput
from synthwright.synthesis.sequential.calibration_tables import MAX_GROUPS

MAX_COARSE_COLUMNS = 3
MIN_ROWS_PER_COARSE_LEVEL = 4
_RARE_LEVEL = "(rare)"


@dataclass(frozen=True, repr=False, eq=False)
class LookupLink:
    """References to rare rows are pooled, and spread evenly over all rows that are not common.

    A row that few units refer to is then drawn no more often than one that none refers to.
    """

    constraints: LinkConstraints
    model: LinkDescriptionModel
    weights: Floats  # For each row of the public table; 0 if it is not common.

    def sample(self, draft: Dataset, seed: Seed) -> Dataset:
        key, rng = self.constraints.key, seed.create_rng("redraw")
        draft, table = self.model.sample(draft, seed)
        name = _format_target_name(key)
        links = encode_levels(table, name, _list_levels(len(self.weights)))
        is_rare = links == len(self.weights)
        is_blank = (links > len(self.weights)) & key.is_optional
        links[links >= len(self.weights)] = NO_ROW
        links[is_rare] = self.constraints.agreement.compute_blocks(draft).select_parents(
            np.flatnonzero(is_rare), 1.0 * (self.weights == 0), rng.random(is_rare.sum())
        )
        columns = {
            **self.model.context,
            name: AncestorColumn((key,), RowIndex(ColumnType.CATEGORY)),
        }
        columns |= {
            f"{key.name}.{column}": AncestorColumn((key,), StoredColumn(column))
            for column in draft.tables[key.parent].names
        }
        relations = RelationCheck(key.table, columns, self.model.relations)
        return self.constraints.enforce_links(
            draft, links, is_blank, self.weights, rng, [relations]
        )


def fit_lookup_link(fit_input: TableFitInput, constraints: LinkConstraints) -> LookupLink:
    """Fit the model of `constraints.key`, whose parent is public."""
    key = constraints.key
    weights, links = (
        count_common_references(fit_input.training, key),
        fit_input.training.parent_rows[key],
    )
    codes = np.where(np.append(weights, 1)[links] > 0, links, len(weights))
    target = build_category_table(_format_target_name(key), codes, _list_levels(len(weights)))
    targets = concat_columns([_describe_coarsely(fit_input.training, key), target])
    return LookupLink(constraints, fit_description_model(fit_input, constraints, targets), weights)


def _describe_coarsely(training: Dataset, key: ForeignKey) -> Table:
    """Return the parent's columns that are drawn before its row, as a chapter is before a code.

    A model can learn how they relate to the context and to siblings from far fewer rows.
    """
    parent = training.tables[key.parent]
    level_counts = {
        name: parent.frame[name].nunique() for name in list_stored_columns(training, key.parent)
    }
    names = [
        name
        for name in sorted(level_counts, key=level_counts.__getitem__)
        if level_counts[name] > 1
        and len(parent) > MAX_GROUPS
        and (
            parent.get_column(name).kind is ColumnType.NUMBER
            or level_counts[name] * MIN_ROWS_PER_COARSE_LEVEL <= len(parent)
        )
    ]
    columns = {
        f"{key.name}.{name}": AncestorColumn((key,), StoredColumn(name))
        for name in names[:MAX_COARSE_COLUMNS]
    }
    return compute_related_columns(training, key.table, columns)


def count_common_references(training: Dataset, key: ForeignKey) -> Floats:
    """Count the references to each row of `key.parent`; 0 where fewer than `MIN_UNITS` refer."""
    counts, units = training.count_children(key), training.tables[key.table].units
    unit_counts = count_units_per_code(training.parent_rows[key] + 1, len(counts) + 1, units)[1:]
    return np.where(unit_counts >= MIN_UNITS, counts, 0.0)


def _format_target_name(key: ForeignKey) -> str:
    return f"row({key.name})"


def _list_levels(row_count: int) -> list[str]:
    return [*map(str, range(row_count)), _RARE_LEVEL]
