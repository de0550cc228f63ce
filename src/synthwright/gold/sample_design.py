"""Builds the `SampleDesign`, from the columns that Step 1 leaves out."""

from synthwright.core.sample_design import NO_DESIGN, ReplicateSet, SampleDesign
from synthwright.core.table import Table
from synthwright.gold.composite_id import compute_id_offset
from synthwright.gold.replicate_summary import summarize_replicates
from synthwright.schemas.study import Study

_CHECKED_REPLICATE_COUNT = 2


def build_sample_design(
    table: Table, released: Table, sets: tuple[ReplicateSet, ...], study: Study
) -> SampleDesign:
    """Summarize the replicate `sets` and the composite id of `table`, which has every column."""
    has_composite_id = study.grouping is not None and len(study.unit_columns) > 1
    if not (sets or has_composite_id):
        return NO_DESIGN
    weight_names = [each.weight for each in sets]
    serial_names = [name for name in study.unit_columns if name not in released.names]
    return SampleDesign(
        tuple(summarize_replicates(s, table, released, study.survey, weight_names) for s in sets),
        compute_id_offset(table, serial_names) if has_composite_id else 0,
        table.names,
    )


def select_excluded_columns(table: Table, released: Table, sets: tuple[ReplicateSet, ...]) -> Table:
    """The columns of `table` outside `released`, in which the gate looks for copied values.

    A tool that copies replicate weights copies all of them, so a few of each set suffice.
    """
    skipped_names = {name for each in sets for name in each.names[_CHECKED_REPLICATE_COUNT:]}
    return table.select(n for n in table.names if n not in {*released.names, *skipped_names})


def describe_replicate_sets(sets: tuple[ReplicateSet, ...]) -> list[str]:
    """One notice for each of `sets`, with column names only."""
    return [
        f"{each.names[0]} to {each.names[-1]} are {len(each.names)} replicates of the weight "
        f"{each.weight}. They are generated anew, with the design's variances."
        for each in sets
    ]
