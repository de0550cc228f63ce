"""The single-table study and plan of one of a study's related tables."""

from collections.abc import Iterable

from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import is_named_as_id, split_words
from synthwright.core.dataset import DatasetSchema, TableSchema
from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study

_SERIAL_WORDS = frozenset({"no", "nr", "num", "number", "seq", "line", "key"})


def list_table_studies(study: Study) -> dict[str, Study]:
    """The study of each private table with an input. That of a single table has no name."""
    if not study.tables:
        return {"": study}
    names = [name for name, spec in study.tables.items() if not (spec.public or spec.implicit)]
    return {name: build_table_study(study, name) for name in names}


def build_table_study(study: Study, name: str) -> Study:
    """The study of the table `name` alone, with the rules that name no other table.

    It has no use cases, since they may span tables.
    """
    spec, cross_table_rules = study.tables[name], list_cross_table_rules(study, name)
    schema = study.dataset_schema
    key_specs = {
        column: _build_key_spec(study, schema, name, column) for column in schema[name].key_columns
    }
    plans = tuple(select_table_plan(plan, name) for plan in study.resolve_plans())
    return study.model_copy(
        update={
            "tables": {},
            "use_cases": (),
            "input": spec.input,
            "columns": spec.columns | key_specs,
            "rules": tuple(rule for rule in spec.rules if rule not in cross_table_rules),
            "gold": study.gold.model_copy(update={"steps": spec.steps}),
            "synthesis": plans[0],
            "loop": study.loop.model_copy(update={"plans": plans[1:]}),
        }
    )


def _build_key_spec(study: Study, schema: DatasetSchema, name: str, column: str) -> ColumnSpec:
    """The spec of a key `column` of table `name`. A private key is an identifier.

    A key is read as text, unless it is an attribute such as a date, so that no spelling is lost.
    """
    spec = study.tables[name].columns.get(column, ColumnSpec())
    origin_name, origin_column = schema.find_key_origin(name, column)
    origin_spec = study.tables[origin_name].columns.get(origin_column, ColumnSpec())
    is_public = schema[origin_name].is_public
    is_attribute = not is_public and _is_attribute(schema[origin_name], origin_column, origin_spec)
    default_kind = origin_spec.kind if is_attribute else origin_spec.kind or ColumnType.CATEGORY
    role: Role | None = Role.IDENTIFIER
    if is_public or (is_attribute and origin_name == name):
        role = None if is_public and spec.is_excluded else spec.role
    return spec.model_copy(update={"type": spec.kind or default_kind, "role": role})


def _is_attribute(table: TableSchema, part: str, spec: ColumnSpec) -> bool:
    """Whether `part` of the primary key of `table` may describe a row, as a date or a code does."""
    if len(table.primary_key) == 1 or table.is_implicit or spec.is_excluded:
        return False
    return part == table.time or spec.role is not None or not is_named_as_serial(part)


def is_named_as_serial(name: str) -> bool:
    """Whether `name` is that of an id or a running number, such as `visit_id` or `line_no`."""
    words = split_words(name)
    return is_named_as_id(name) or (not _SERIAL_WORDS.isdisjoint(words[-1:]))


def list_cross_table_rules(study: Study, name: str) -> tuple[str, ...]:
    """The rules of table `name` that name a column of another table."""
    schema = study.dataset_schema
    prefixes = tuple(f"{n}." for n in (*schema.names, *(key.name for key in schema.foreign_keys)))
    return tuple(
        rule
        for rule in study.tables[name].rules
        if any(
            column.startswith((*prefixes, "count(", "sum(", "mean(", "min(", "max("))
            for column in parse_expression(rule).columns
        )
    )


def check_plan_names(study: Study) -> None:
    """Raise `StudyError` if a plan of `study` names a column without its private table."""
    table_names = study.dataset_schema.private_names
    for plan in study.resolve_plans():
        names_by_key = {
            "order": () if isinstance(plan.order, str) else plan.order,
            "start": plan.start,
            "strata": plan.strata,
            "keep": plan.keep,
            "ignore_relations": sum(plan.ignore_relations, ()),
            "columns": tuple(plan.columns),
        }
        for key, names in names_by_key.items():
            for name in names:
                if not name.startswith(tuple(f"{table}." for table in table_names)):
                    raise StudyError(
                        f"synthesis.{key}: write {name!r} as TABLE.COLUMN, where TABLE is one of "
                        f"{', '.join(table_names)}."
                    )


def select_table_plan(plan: Plan, name: str) -> Plan:
    """`plan` for the table `name`: of its `table.column` names, that table's without the prefix.

    Predictors in other tables keep their prefix.
    """
    prefix = f"{name}."

    def select_names(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(each.removeprefix(prefix) for each in names if each.startswith(prefix))

    columns = {
        column.removeprefix(prefix): settings.model_copy(
            update={
                "predictors": settings.predictors
                and tuple(each.removeprefix(prefix) for each in settings.predictors),
                "within": settings.within and settings.within.removeprefix(prefix),
            }
        )
        for column, settings in plan.columns.items()
        if column.startswith(prefix)
    }
    return plan.model_copy(
        update={
            "order": plan.order
            if isinstance(plan.order, str)
            else select_names(plan.order) or "auto",
            "start": select_names(plan.start),
            "strata": select_names(plan.strata),
            "keep": select_names(plan.keep),
            "ignore_relations": tuple(filter(None, map(select_names, plan.ignore_relations))),
            "columns": columns,
        }
    )
