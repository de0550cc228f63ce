"""Which rare labels in another tool's file are explained by chance, as in a fresh real sample.

Synthwright's own files draw labels from the training rows alone, so none of theirs is excused.
"""

from collections.abc import Mapping

import pandas as pd
from scipy.special import bdtrc

from synthwright.core.arrays import Ints
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.rare_levels import count_units_per_part, list_level_parts
from synthwright.core.table import Table
from synthwright.evaluation.context import ReferenceData
from synthwright.evaluation.risk.person_linkage import estimate_person_ids

_ALPHA = 0.005
_MIN_TAIL_LABELS = 3  # In a column with fewer rare labels, a new one is more likely a misspelling.
_MIN_SHARED_HOLDERS = 3  # One person whose rows are in both partitions counts as two.


def get_labels(table: Table, name: str) -> pd.Categorical | None:
    """A category's values, or a number's missing codes."""
    is_category = table.get_column(name).kind is ColumnType.CATEGORY
    return table.frame[name].array if is_category else table.missing.get(name)


def count_unexplained_labels(
    reference: ReferenceData, synthetic: Table, rare_labels: Mapping[str, pd.Index]
) -> dict[str, int]:
    """By column, the number of `rare_labels` in `synthetic` that the holdout does not explain.

    A label is explained if no training row has it, or if both partitions have it and its holders
    with the file's rows reach `MIN_UNITS`. All are explained if the file has rare labels that the
    training rows lack, and a binomial test finds theirs no likelier to appear than the holdout's.
    """
    counts = pd.concat(
        {
            name: _count_holders(reference, synthetic, name, rare_labels[name])
            for name in rare_labels
            if len(rare_labels[name])
        }
    )
    is_control, is_released = counts["training"] == 0, counts["released"] > 0
    is_common = (counts["holdout"] > 0) & (counts["real"] >= _MIN_SHARED_HOLDERS)
    is_common &= counts["real"] + counts["released"] >= MIN_UNITS
    is_tested = counts["holdout"] == 0
    hit_count, control_count = (is_released & is_tested).sum(), (is_released & is_control).sum()
    if control_count or any(
        _has_new_rare_label(reference.real.table, synthetic, name)
        for name, labels in rare_labels.items()
        if len(labels) >= _MIN_TAIL_LABELS
    ):
        null_share = counts["real"][is_tested].sum() / max(
            counts["real"][is_tested | is_control].sum(), 1
        )
        if bdtrc(hit_count - 1, hit_count + control_count, null_share) >= _ALPHA:
            return {}
    is_unexplained = is_released & ~is_control & ~is_common
    return {str(name): int(n) for name, n in is_unexplained.groupby(level=0).sum().items()}


def _has_new_rare_label(real: Table, synthetic: Table, name: str) -> bool:
    """Whether a few rows of `synthetic` have a label that no real row has, as a new sample does."""
    column = real.get_column(name)
    if column.has_hierarchy or column.separator is not None:  # Protection forms new labels there.
        return False
    counts = pd.Series(get_labels(synthetic, name)).value_counts()
    is_known = counts.index.isin(pd.Series(get_labels(real, name)).unique())
    is_known |= counts.index.isin([*column.public, column.pool_rare_as])
    return bool(counts[~is_known].between(1, MIN_UNITS - 1).any())


def _count_holders(
    reference: ReferenceData, synthetic: Table, name: str, rare_labels: pd.Index
) -> pd.DataFrame:
    """For each of `rare_labels`, its holders by partition and in all, and its synthetic rows."""
    real, is_member = reference.real.table, reference.is_member
    column, person_ids = real.get_column(name), estimate_person_ids(reference)
    labels, released = get_labels(real, name), get_labels(synthetic, name)
    assert labels is not None and released is not None
    counts = pd.DataFrame(
        {
            "training": _count_units(column, labels[is_member], person_ids[is_member]),
            "holdout": _count_units(column, labels[~is_member], person_ids[~is_member]),
            "real": _count_units(column, labels, person_ids),
            "released": _count_units(column, released, synthetic.units),
        }
    )
    counts = counts.reindex(rare_labels).fillna(0).astype(int)
    is_shared = (counts > 0).all(axis=1)
    if is_shared.any() and reference.units is not None and reference.study.unit is None:
        # Step 1 saw each partition alone, where a few similar people may pass for one.
        person_ids = estimate_person_ids(reference, uses_units=False)
        joint_counts = _count_units(column, labels, person_ids).reindex(rare_labels)
        counts.loc[is_shared & (joint_counts >= MIN_UNITS), "real"] = MIN_UNITS
    return counts


def _count_units(column: Column, labels: pd.Categorical, unit_ids: Ints | None) -> pd.Series:
    level_indices, parts = list_level_parts(column, labels.categories)
    return count_units_per_part(labels, level_indices, parts, unit_ids)
