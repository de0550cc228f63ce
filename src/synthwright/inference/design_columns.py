"""The released columns that an analyst needs for design-based standard errors."""

from synthwright.core.candidate import DesignColumns
from synthwright.core.dataset import Dataset
from synthwright.core.table import Table
from synthwright.evaluation.related.views import list_cluster_ids
from synthwright.evaluation.sampling_design import find_sampling_design
from synthwright.schemas.study import Study

_MAX_EXACT_DF, _MAX_STATED_DF = 50, 1000


def describe_design(training: Table | Dataset, study: Study) -> DesignColumns | None:
    """The design that `study` declares for `training`, or None if its rows are independent.

    For related tables None means that no key identifies independent clusters, as when a table of
    doctors is crossed with the patients.
    """
    if isinstance(training, Dataset):
        schema = training.schema
        prefixes = list_cluster_ids(training, schema.unit_table)
        ancestors = training.find_ancestor_rows(schema.unit_table)
        nested_names = {*schema.partitioned_names, *(ancestors[prefix][0] for prefix in prefixes)}
        if set(schema.private_names) - nested_names:
            return None
        name = ancestors[prefixes[0]][0] if prefixes else schema.unit_table
        key_names, df = schema[name].primary_key, len(training.tables[name]) - 1
        return DesignColumns(None, key_names, key_names, _round_df(df)) if key_names else None
    if (design := find_sampling_design(training, study)) is None:
        return None
    survey, unit_names = study.survey, study.unit_columns if study.grouping else ()
    clusters = (survey.sampling_units,) if survey.sampling_units else study.cluster_columns[:1]
    # A part of a composite id that is an attribute too, such as a region, is not renumbered.
    id_names = (*study.cluster_columns, *(n for n in unit_names if n not in training.names))
    max_df = _round_df(design.count_degrees_of_freedom())
    return DesignColumns(survey.strata, clusters or unit_names, id_names, max_df)


def _round_df(df: int) -> int:
    """`df` is published, so it is rounded down where it could be a count of people."""
    return df if df < _MAX_EXACT_DF else min(df // 10 * 10, _MAX_STATED_DF)
