"""Checks the study's `clusters` against the data, and replaces their ids by hashes."""

from dataclasses import replace

import numpy as np

from synthwright.core.clusters import MIN_CLUSTERS, compute_cluster_codes, is_constant_within
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import build_integer_table, concat_columns
from synthwright.core.table import Table
from synthwright.gold.unit_hashes import hash_id_columns
from synthwright.schemas.study import Study

CLUSTER_ID_LABEL = "A new number for each cluster, with no link to a real one"
_HASH_MASK = 2**49 - 1  # Such a number has at most 15 digits, and is exact in every file format.


def hash_cluster_ids(table: Table, study: Study) -> Table:
    """Replace each id of `study.clusters` by a number that hashes it and the ids above it.

    The number identifies a cluster in the whole table, and in any other file with the same ids. A
    blank stays blank.
    """
    names = study.cluster_columns
    if not names:
        return table
    if missing_names := [name for name in names if name not in table.names]:
        raise DataError(f"The file lacks {missing_names[0]}, the id column of its clusters.")
    numbers = {
        name: np.where(
            table.frame[name].isna(),
            np.nan,
            hash_id_columns(table, names[:depth], is_exact=True) & _HASH_MASK,
        )
        for depth, name in enumerate(names, 1)
    }
    hashed = build_integer_table(numbers, CLUSTER_ID_LABEL)
    return replace(concat_columns([table, hashed]), units=table.units)


def check_clusters(table: Table, study: Study) -> None:
    """Raise `StudyError` or `DataError` unless `table` has the structure of `study.clusters`."""
    _check_column_names(table, study)
    levels = compute_cluster_codes(table, study.cluster_columns)
    for index, (cluster, codes) in enumerate(zip(study.clusters, levels, strict=True)):
        cluster_count = codes.max(initial=-1) + 1
        if cluster_count < MIN_CLUSTERS:
            raise DataError(
                f"clusters: {cluster.id} has fewer than {MIN_CLUSTERS} values, which is too few to "
                "draw new clusters. Leave it out of `clusters`, and it is drawn as a category."
            )
        if index and table.frame[cluster.id].nunique() <= levels[index - 1].max():
            _check_order(cluster.id, study.clusters[index - 1].id, cluster_count, levels[index - 1])
        if cluster_count == np.count_nonzero(codes >= 0):
            raise DataError(
                f"clusters: no two rows have the same {cluster.id}. Leave it out of `clusters`."
            )
        for name in cluster.constant:
            if not is_constant_within(table, name, codes):
                raise DataError(
                    f"clusters: {name} varies within a value of {cluster.id}. Correct the data, "
                    "or remove the column from `constant`."
                )


def _check_order(name: str, outer_name: str, cluster_count: int, outer_codes: np.ndarray) -> None:
    """Raise `StudyError` if `name`, which has fewer values, hardly subdivides `outer_name`."""
    if cluster_count < 1.1 * (outer_codes.max() + 1):
        raise StudyError(
            f"clusters: {outer_name} lies within {name}. List the outermost cluster first."
        )


def _check_column_names(table: Table, study: Study) -> None:
    errors = [
        f"clusters: there is no column {name!r}.{format_suggestion(name, table.names)}"
        for cluster in study.clusters
        for name in (cluster.id, *cluster.constant)
        if name not in table.names
    ]
    rules = (*study.rules, *(study.grouping.rules if study.grouping else ()))
    errors += [
        f"rules: `{rule}` names {name}, which gets new numbers. Restate it with other columns."
        for rule in rules
        for name in study.cluster_columns
        if any(name in (each, each.partition(".")[2]) for each in parse_expression(rule).columns)
    ]
    if errors:
        raise StudyError("\n".join(errors))
