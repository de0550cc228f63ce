"""Fits the models of one table: its row counts, its links and its columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from synthwright.core.dataset import Dataset
from synthwright.core.table import Table
from synthwright.gold.relations import select_relations
from synthwright.schemas.plan import Plan
from synthwright.synthesis.relational.conditional_model import (
    ConditionalModel,
    ConditionalModelFitter,
)


@dataclass(frozen=True, repr=False, eq=False)
class StageFitter(ConditionalModelFitter):
    """A synthetic parent may leave a child no value that satisfies one of `soft_rules`.

    The sampler then returns the row instead of raising an error, and the caller verifies it.
    """

    soft_rules: Collection[str] = ()

    def fit(
        self,
        purpose: str,
        table: Table,
        target_names: Collection[str],
        constraints: Sequence[str] = (),
    ) -> ConditionalModel:
        model = super().fit(purpose, table, target_names, constraints)
        for sampler in model.samplers:
            for constraint in sampler.constraints:
                constraint.is_hard &= constraint.text not in self.soft_rules
        return model

    def configure_stage(
        self, table: Table, target_names: Collection[str], rules: Sequence[str] = ()
    ) -> StageFitter:
        """Return the fitter of `target_names`, with the soft `rules` and the relations found."""
        relations = [
            relation
            for relation in select_relations(table, self.study, self.plan)
            if not set(relation.columns).isdisjoint(target_names)
        ]
        study = self.study.model_copy(update={"rules": (*self.study.rules, *rules)})
        return replace(self, study=study, relations=relations, soft_rules=rules)

    def configure_structure(self, purpose: str) -> StageFitter:
        """Return the fitter of counts or links, to which no column's settings or rules apply."""
        defaults = Plan()
        keys = ("columns", "order", "start", "strata", "keep", "replace", "ignore_relations")
        return replace(
            self,
            study=self.study.model_copy(update={"rules": (), "use_cases": ()}),
            plan=self.plan.model_copy(update={key: getattr(defaults, key) for key in keys}),
            seed=self.seed.derive_child(purpose),
        )


@dataclass(frozen=True, repr=False, eq=False)
class TableFitInput:
    """What every stage of the table `name` is fitted from."""

    training: Dataset
    name: str
    drawn_names: Collection[str]  # The private tables that are drawn before it.
    fitter: StageFitter
