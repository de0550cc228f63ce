"""The visit order of the tables, and for each the stage at which every rule is enforced."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.related_columns import ChildAggregate
from synthwright.core.seed import Seed
from synthwright.gold.linked_rules import LinkedRule, is_one_to_one
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study, select_table_plan
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.linked.checks import list_read_tables
from synthwright.synthesis.linked.context import list_stored_columns
from synthwright.synthesis.linked.stage_fitter import StageFitter, TableFitInput


@dataclass(frozen=True, eq=False)
class StagedRules:
    """The rules that can first be evaluated when one table is drawn."""

    row_rules: list[LinkedRule]  # Its own.
    count_rules: list[LinkedRule]  # Its owner's, on the number of its rows.
    aggregate_rules: list[LinkedRule]  # An earlier table's, on its rows.


def order_tables(training: Dataset) -> list[str]:
    """Return the private tables in visit order: parents first, then one-to-one and small tables."""
    schema = training.schema

    def get_priority(name: str) -> tuple[bool, int]:
        key = schema.get_owner_key(name)
        return key is not None and not is_one_to_one(schema, key), len(training.tables[name])

    names: list[str] = []
    while remaining := [name for name in schema.private_names if name not in names]:
        ready = [
            name
            for name in remaining
            if not any(key.parent in remaining for key in schema[name].foreign_keys)
        ]
        names.append(min(ready, key=get_priority))
    return names


def list_fit_inputs(
    training: Dataset, options: SynthesisOptions, seed: Seed, skipped_names: Sequence[str]
) -> list[TableFitInput]:
    """Return the input of each private table but `skipped_names`, in visit order."""
    names = [name for name in order_tables(training) if name not in skipped_names]
    return [
        TableFitInput(
            training,
            name,
            names[:index],
            StageFitter(
                _select_study(options.study, name),
                _select_plan(options.plan, name),
                seed.derive_child("table", name),
                options.estimators,
                options.progress,
                (),
            ),
        )
        for index, name in enumerate(names)
    ]


def _select_study(study: Study, name: str) -> Study:
    """Return the study of table `name`, with the use cases that analyse its rows."""
    use_cases = tuple(case for case in study.use_cases if case.table == name)
    return build_table_study(study, name).model_copy(update={"use_cases": use_cases})


def _select_plan(plan: Plan, name: str) -> Plan:
    """Return the plan of table `name`. An ignored relation keeps its columns of other tables."""
    ignored = tuple(
        tuple(column.removeprefix(f"{name}.") for column in columns)
        for columns in plan.ignore_relations
    )
    return select_table_plan(plan, name).model_copy(update={"ignore_relations": ignored})


def stage_rules(training: Dataset, rules: Sequence[LinkedRule]) -> Mapping[str, StagedRules]:
    """Assign each of `rules` to the last table in visit order that it reads."""
    names = order_tables(training)
    stages = {name: StagedRules([], [], []) for name in names}
    for rule in rules:
        last_name = max(list_read_tables(rule) & set(names), key=names.index)
        stage, owner_key = stages[last_name], training.schema.get_owner_key(last_name)
        if last_name == rule.table_name:
            stage.row_rules.append(rule)
            continue
        stage.aggregate_rules.append(rule)
        if owner_key is not None and owner_key.parent == rule.table_name:
            count = ChildAggregate(owner_key, "count")
            other_columns = {name: c for name, c in rule.columns.items() if c != count}
            if last_name not in list_read_tables(replace(rule, columns=other_columns)):
                stage.count_rules.append(rule)
    return stages


def check_plan_names(training: Dataset, plan: Plan) -> None:
    """Raise a `StudyError` that lists each name in `plan` that is no drawn `table.column`."""
    if errors := list(_find_name_errors(training, plan)):
        raise StudyError("\n".join(errors))


def _find_name_errors(training: Dataset, plan: Plan) -> Iterator[str]:
    drawn_names = [
        f"{table_name}.{name}"
        for table_name in training.schema.private_names
        for name in list_stored_columns(training, table_name)
    ]
    all_names = [f"{n}.{column}" for n, table in training.tables.items() for column in table.names]
    key_names = [f"{t.name}.{column}" for t in training.schema.tables for column in t.key_columns]
    names_by_key = {
        "columns": (plan.columns, drawn_names),
        "order": (() if isinstance(plan.order, str) else plan.order, drawn_names),
        "start": (plan.start, drawn_names),
        "strata": (plan.strata, drawn_names),
        "keep": (plan.keep, training.names),
        "ignore_relations": ([n for names in plan.ignore_relations for n in names], all_names),
    }
    for key, (names, allowed_names) in names_by_key.items():
        for name in (name for name in names if name not in allowed_names):
            if name in (*all_names, *key_names):
                yield f"synthesis.{key}: {name} is a key or is public, so no model draws it."
            else:
                hint = format_suggestion(name, allowed_names)
                yield f"synthesis.{key}: there is no column {name!r}.{hint}"
    if plan.is_partial and plan.rows is not None:
        yield "synthesis.rows: partially synthetic tables have the data's own rows. Leave it out."
    if plan.keep and set(drawn_names) <= set(plan.keep):
        yield "synthesis.keep: every column is kept, so nothing would be synthesized."
