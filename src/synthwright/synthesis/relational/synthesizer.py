"""The synthesizer for households, panels, clusters and self-weighting samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import MIN_UNITS, Column, Role
from synthwright.core.errors import DataError, StudyError
from synthwright.core.grouping import GroupIndex, build_integer_table, concat_columns
from synthwright.core.parallel import map_distributed
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.schemas.plan import Plan
from synthwright.schemas.structure import Grouping, Households
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.constraints.verification import find_violations, list_constraints
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.relational.cluster_model import ClusterModel, fit_cluster_model
from synthwright.synthesis.relational.cluster_sizes import split_cluster_sizes
from synthwright.synthesis.relational.conditional_model import ConditionalModelFitter
from synthwright.synthesis.relational.first_record_model import (
    FirstRecordModel,
    fit_first_record_model,
)
from synthwright.synthesis.relational.group_model import GroupModel, fit_group_model
from synthwright.synthesis.relational.pointer_model import (
    PointerModel,
    fit_pointer_model,
    mask_pointer_targets,
    references_prefix,
)
from synthwright.synthesis.relational.sequence_model import SequenceSettings
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.combining_rule_selection import (
    select_clustered_combining_rule,
)
from synthwright.synthesis.sequential.plan_validation import check_settings
from synthwright.synthesis.sequential.planning import describe_plan, resolve_plan

SYNTHETIC_ID_LABEL = "A new number for each unit, with no link to a real one"

type _RecordModel = ClusterModel | GroupModel | FirstRecordModel


def is_relational(study: Study) -> bool:
    """Whether `study` has households, a panel, clusters or a self-weighting sample."""
    return study.grouping is not None or bool(study.clusters) or study.survey.self_weighting


def _check_structure(training: Table, study: Study, plan: Plan) -> None:
    if plan.is_partial:
        raise StudyError(
            "synthesis: households, panels, clusters and self-weighting samples are synthesized in "
            "full. Leave out `keep` and `replace`."
        )
    if study.clusters and study.survey.self_weighting:
        raise StudyError(
            "survey.self_weighting: a sample of rows would not keep the sizes of `clusters`. "
            "Leave out one of the two keys."
        )
    if study.grouping and np.count_nonzero(GroupIndex.from_table(training).sizes > 1) < MIN_UNITS:
        raise DataError(
            f"Fewer than {MIN_UNITS} values of {study.grouping.id_label} have more than one row. "
            "Check that it is the id of a household or a person, or leave that section out of the "
            "study."
        )
    weights = training.get_names_with_role(Role.WEIGHT)
    is_grouped_sample = study.grouping and study.survey.self_weighting
    if (
        is_grouped_sample
        and GroupIndex.from_table(training).compare_with_first(training, weights[0]).any()
    ):
        raise StudyError(
            f"survey.self_weighting: {weights[0]} varies within a unit, and units are drawn whole. "
            "Use the household's or person's weight."
        )


@dataclass(frozen=True, repr=False, eq=False)
class _RelationalModel:
    columns: Mapping[str, Column]  # The column metadata of the release.
    record_model: _RecordModel
    grouping: Grouping | None = None
    pointer_model: PointerModel | None = None


class RelationalSynthesizer:
    """Samples each unit's first record, then its later records conditional on the earlier ones."""

    def __init__(self, options: SynthesisOptions) -> None:
        self._options = options

    def describe_columns(self, training: Table) -> Sequence[ResolvedColumnPlan]:
        study = self._options.study
        return describe_plan(_drop_cluster_ids(training, study), study, self._options.plan)

    def fit(self, training: Table, seed: Seed) -> FittedRelationalSynthesizer:
        options = self._options
        study, plan = options.study, options.plan
        _check_structure(training, study, plan)
        training, cluster_sizes = split_cluster_sizes(training, study)
        modelled = _drop_cluster_ids(training, study)
        encoded_columns = encode_table(modelled)
        resolved_plan = resolve_plan(modelled, encoded_columns, study, plan, options.estimators)
        check_settings(resolved_plan.steps, encoded_columns, study, plan)
        fitter = ConditionalModelFitter(
            study, plan, seed, options.estimators, options.progress, resolved_plan.relations
        )
        columns = {name: encoded.encoder.column for name, encoded in encoded_columns.items()}
        columns = {name: columns.get(name) or training.get_column(name) for name in training.names}
        model = _fit_model(training, columns, cluster_sizes, fitter)
        warnings = (
            *filter(None, (encoded.encoder.warning for encoded in encoded_columns.values())),
            *resolved_plan.warnings,
            *(model.record_model.warnings if isinstance(model.record_model, ClusterModel) else ()),
        )
        provenance = Provenance(
            methods={step.column: step.method for step in resolved_plan.steps},
            # Resampling by weight adds a variance that no rule allows for.
            rule=None
            if study.survey.self_weighting
            else select_clustered_combining_rule(plan, resolved_plan.steps),
            training_rows=len(training),
            notices=warnings,
            relations=tuple(relation.description for relation in resolved_plan.relations),
        )
        return FittedRelationalSynthesizer(training, options, model, provenance)


@dataclass(frozen=True, repr=False, eq=False)
class FittedRelationalSynthesizer:
    training: Table
    options: SynthesisOptions
    model: _RelationalModel
    provenance: Provenance

    def sample(self, row_count: int, seed: Seed) -> Candidate:
        """Sample the number of units whose expected total size is `row_count`."""
        training, study, plan = self.training, self.options.study, self.options.plan
        unit_count = row_count
        if study.grouping is not None:
            unit_count = max(
                round(row_count * len(GroupIndex.from_table(training).sizes) / len(training)), 1
            )
        implicates, clamped = [], Counter[str]()
        sample_implicate = partial(_sample_implicate, self.model, unit_count, seed)
        for table, clamped_counts in map_distributed(sample_implicate, range(plan.implicates)):
            _check_constraints(table, training, study)
            implicates.append(table)
            clamped.update(clamped_counts)
            self.options.progress("Drawing implicates", len(implicates), plan.implicates)
        return Candidate(tuple(implicates), replace(self.provenance, clamped=dict(+clamped)))


def _check_constraints(implicate: Table, training: Table, study: Study) -> None:
    """Raise a `StudyError` if `implicate` violates a constraint, as on a column assigned last."""
    if study.grouping is None:
        return
    if violations := dict(find_violations(implicate, training, study, list_constraints(study))):
        raise StudyError(
            f"{'; '.join(violations)} cannot be enforced. Ids, member numbers and pointers are "
            "assigned after the draw, and so is a panel's number of records. Restate the rule "
            "with other columns, or remove it."
        )


def _drop_cluster_ids(table: Table, study: Study) -> Table:
    if not study.clusters:
        return table
    return table.select(name for name in table.names if name not in study.cluster_columns)


def _fit_model(
    training: Table,
    columns: Mapping[str, Column],
    cluster_sizes: Mapping[str, Floats],
    fitter: ConditionalModelFitter,
) -> _RelationalModel:
    study, grouping = fitter.study, fitter.study.grouping
    pointer_model, constraints = None, grouping.rules if grouping else ()
    if isinstance(grouping, Households):
        training = training.select(name for name in training.names if name != grouping.member)
        if grouping.pointers:
            pointer_model = fit_pointer_model(
                _drop_cluster_ids(training, study), grouping.pointers, constraints, fitter
            )
            training = mask_pointer_targets(training, list(grouping.pointers.values()))
            constraints = tuple(
                r for r in constraints if not references_prefix(r, list(grouping.pointers))
            )
    settings = SequenceSettings.from_grouping(grouping, constraints) if grouping else None
    record_model: _RecordModel
    if study.clusters:
        record_model = fit_cluster_model(training, cluster_sizes, settings, fitter)
    elif settings is None:
        record_model = fit_first_record_model(training, fitter)
    else:
        record_model = fit_group_model(training, settings, fitter)
    return _RelationalModel(columns, record_model, grouping, pointer_model)


def _sample_implicate(
    model: _RelationalModel, unit_count: int, seed: Seed, implicate_index: int
) -> tuple[Table, dict[str, int]]:
    seed = seed.derive_child("implicate", implicate_index)
    clamped = dict[str, int]()
    grouping = model.grouping
    table = model.record_model.sample(unit_count, seed, clamped)
    if model.pointer_model:
        table = model.pointer_model.assign_pointers(table, seed.derive_child("links"), clamped)
    if isinstance(grouping, Households) and grouping.member:
        table = concat_columns(
            [
                table,
                build_integer_table({grouping.member: GroupIndex.from_table(table).positions + 1}),
            ]
        )
    table = replace(table.select(model.columns), columns=tuple(model.columns.values()))
    if grouping is None:
        return table, clamped
    serial_names = [name for name in grouping.id_columns if name not in model.columns]
    numbers = GroupIndex.from_table(table).group_ids + 1
    ids = build_integer_table(dict.fromkeys(serial_names, numbers), SYNTHETIC_ID_LABEL)
    return replace(concat_columns([ids, table]), units=table.units), clamped
