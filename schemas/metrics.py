"""The metric registry: one entry for each metric that a threshold may name."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Literal

from synthwright.core.verdict import MetricCategory


class MetricFamily(StrEnum):
    """Metrics that share memoized results and so run as one task. Slow families come first."""

    DISCRIMINATORS = "discriminators"
    UNITS = "units"
    MEMBERSHIP = "membership"
    ATTRIBUTE_INFERENCE = "attribute inference"
    IDENTITIES = "identities"
    LOGISTIC_MODELS = "logistic models"
    TABLES = "tables"
    COPIES = "copies"
    DISTRIBUTIONS = "distributions"
    USE_CASES = "use cases"
    CLUSTERS = "clusters"
    RELATED_TABLES = "related tables"


@dataclass(frozen=True)
class Metric:
    """A registry entry. `title` and `meaning` are shown to the review board."""

    title: str
    meaning: str
    concern: MetricCategory
    _: KW_ONLY
    function: str
    """The entry point, as `module:function` relative to `synthwright.evaluation`.

    It is called with a `MetricContext` and a `Scope`, and returns a list of `Score`.
    """
    family: MetricFamily
    takes_metric_name: bool = False  # `function` takes the registry key as its first argument.
    ideal: float = 0.0
    at_least: bool = False  # Higher is better, so a limit is a lower bound.
    two_sided: bool = False  # A negative value fails too: avoiding real values discloses them.
    synthesis: Literal["any", "full", "partial", "private"] = "any"
    needs_roles: bool = False  # Undefined without columns of the roles `key` and `sensitive`.
    is_per_use_case: bool = False  # Measured for each use case, not for the dataset.
    is_per_unit: bool = False  # Measured only for households and panels.
    is_joint: bool = True  # A risk metric that is also measured jointly with earlier releases.
    covers_builtin_subgroups: bool = False  # Also reported for `outliers` and `small_groups`.
    is_relational: bool = False  # Only for related tables. `function` takes a `DatasetContext`.
    is_audited: bool = False  # Measured on shadow models of the plan, not on a file.
    is_exhaustive: bool = False  # Sees every row of a large table, and not one block of it.

    def is_attainable(self, limit: float) -> bool:
        """Whether a file with the `ideal` score meets `limit`."""
        return limit <= self.ideal if self.at_least else limit >= self.ideal

    def describe_unattainable_limit(self, name: str, limit: float) -> str:
        """Advice on the check `name`, whose `limit` is not attainable."""
        return (
            f"Correct the limit of {name}. It cannot be met: {limit:g} is beyond {self.ideal:g}, "
            "the score of a perfect file."
        )


_UTILITY, _RISK = MetricCategory.UTILITY, MetricCategory.RISK

# Measurements that have no threshold are reported in this order.
METRICS: Mapping[str, Metric] = {
    "mean_difference": Metric(
        "Means",
        "The gap between means, in standard deviations.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "spread_error": Metric(
        "Spread",
        "The relative error of the standard deviation.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "skewness_difference": Metric(
        "Skewness",
        "The gap in skewness.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "kurtosis_difference": Metric(
        "Kurtosis",
        "The gap in kurtosis.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "quantile_difference": Metric(
        "Quantiles",
        "The largest gap between deciles, in standard deviations.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "tail_difference": Metric(
        "Tails",
        "The larger gap at the 1st and 99th percentiles, in standard deviations.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "total_error": Metric(
        "Totals",
        "The relative error of the total.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "zero_difference": Metric(
        "Zeros",
        "The gap in the share of zeros.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "ks_distance": Metric(
        "Distributions",
        "The largest gap between the two distribution functions.",
        _UTILITY,
        function="utility.univariate:compute_univariate_metric",
        family=MetricFamily.DISTRIBUTIONS,
        takes_metric_name=True,
    ),
    "one_way": Metric(
        "One-way tables",
        "The share of rows in the wrong category, beyond sampling noise.",
        _UTILITY,
        function="utility.tables:compute_one_way",
        family=MetricFamily.TABLES,
    ),
    "two_way": Metric(
        "Two-way tables",
        "The share of rows in the wrong cell, beyond sampling noise.",
        _UTILITY,
        function="utility.tables:compute_two_way",
        family=MetricFamily.TABLES,
    ),
    "three_way": Metric(
        "Three-way tables",
        "The share of rows in the wrong cell, beyond sampling noise.",
        _UTILITY,
        function="utility.tables:compute_three_way",
        family=MetricFamily.TABLES,
    ),
    "two_way_mean": Metric(
        "Two-way tables on average",
        "The share of rows in the wrong cell, beyond sampling noise, over all pairs.",
        _UTILITY,
        function="utility.tables:compute_two_way_mean",
        family=MetricFamily.TABLES,
    ),
    "table_pmse": Metric(
        "Table pMSE",
        "How well a row's cell tells whether it is synthetic.",
        _UTILITY,
        function="utility.tables:compute_table_pmse",
        family=MetricFamily.TABLES,
    ),
    "table_pmse_ratio": Metric(
        "Standardised table pMSE",
        "A table's pMSE over what chance alone would give.",
        _UTILITY,
        function="utility.tables:compute_table_pmse_ratio",
        family=MetricFamily.TABLES,
        ideal=1,
    ),
    "k_marginal": Metric(
        "k-marginal score",
        "NIST's score of agreement between tables, out of 1000.",
        _UTILITY,
        function="utility.tables:compute_k_marginal",
        family=MetricFamily.TABLES,
        ideal=1000,
        at_least=True,
    ),
    "subsample_equivalent": Metric(
        "Equivalent subsample",
        "The share of the real rows that would score as well.",
        _UTILITY,
        function="utility.tables:compute_subsample_equivalent",
        family=MetricFamily.TABLES,
        ideal=1,
        at_least=True,
    ),
    "correlation": Metric(
        "Correlations",
        "The gap in the correlation of two numbers.",
        _UTILITY,
        function="utility.correlation:compute_correlation",
        family=MetricFamily.DISTRIBUTIONS,
    ),
    "rank_correlation": Metric(
        "Rank correlations",
        "The gap in the correlation of two numbers' ranks.",
        _UTILITY,
        function="utility.correlation:compute_rank_correlation",
        family=MetricFamily.DISTRIBUTIONS,
    ),
    "association": Metric(
        "Associations",
        "The gap in how strongly two columns of any type are related.",
        _UTILITY,
        function="utility.correlation:compute_association",
        family=MetricFamily.TABLES,
    ),
    "missing_patterns": Metric(
        "Patterns of missing values",
        "The share of rows with the wrong pattern of blanks, beyond sampling noise.",
        _UTILITY,
        function="utility.tables:compute_missing_patterns",
        family=MetricFamily.TABLES,
    ),
    "detection_auc": Metric(
        "Telling synthetic from real",
        "How often boosted trees pick the synthetic row from a pair; 0.5 is guessing.",
        _UTILITY,
        function="utility.boosted_discriminator:compute_detection_auc",
        family=MetricFamily.DISCRIMINATORS,
        ideal=0.5,
    ),
    "detection_pmse_ratio": Metric(
        "Boosted pMSE ratio",
        "The boosted trees' pMSE over that with shuffled labels.",
        _UTILITY,
        function="utility.boosted_discriminator:compute_detection_pmse_ratio",
        family=MetricFamily.DISCRIMINATORS,
        ideal=1,
    ),
    "detection_specks": Metric(
        "Boosted SPECKS",
        "The gap between the boosted scores of real and synthetic rows.",
        _UTILITY,
        function="utility.boosted_discriminator:compute_detection_specks",
        family=MetricFamily.DISCRIMINATORS,
    ),
    "logistic_auc": Metric(
        "Logistic detection",
        "How often a logistic model picks the synthetic row from a pair; 0.5 is guessing.",
        _UTILITY,
        function="utility.logistic_discriminator:compute_logistic_auc",
        family=MetricFamily.LOGISTIC_MODELS,
        ideal=0.5,
    ),
    "logistic_pmse_ratio": Metric(
        "Logistic pMSE ratio",
        "A logistic model's pMSE over what chance alone would give.",
        _UTILITY,
        function="utility.logistic_discriminator:compute_logistic_pmse_ratio",
        family=MetricFamily.LOGISTIC_MODELS,
        ideal=1,
    ),
    "logistic_specks": Metric(
        "Logistic SPECKS",
        "The gap between the logistic scores of real and synthetic rows.",
        _UTILITY,
        function="utility.logistic_discriminator:compute_logistic_specks",
        family=MetricFamily.LOGISTIC_MODELS,
    ),
    "prediction_loss": Metric(
        "Train on synthetic, test on real",
        "The share of variation that a model no longer explains when trained on synthetic rows.",
        _UTILITY,
        function="utility.prediction:compute_prediction_loss",
        family=MetricFamily.DISTRIBUTIONS,
    ),
    "rule_violations": Metric(
        "Broken rules",
        "The share of rows that break a rule.",
        _UTILITY,
        function="utility.constraint_violations:compute_rule_violations",
        is_exhaustive=True,
        family=MetricFamily.DISTRIBUTIONS,
    ),
    "structural_validity": Metric(
        "Structural validity",
        "The share of a column's values that the input could hold.",
        _UTILITY,
        function="utility.structural_validity:compute_structural_validity",
        family=MetricFamily.DISTRIBUTIONS,
        ideal=1,
        at_least=True,
    ),
    "pooled_cells": Metric(
        "Pooled values",
        "The share of a column's values that are replaced by the label for rare ones.",
        _UTILITY,
        function="utility.structural_validity:compute_pooled_cells",
        family=MetricFamily.DISTRIBUTIONS,
    ),
    "unit_sizes": Metric(
        "Sizes of units",
        "The share of units with the wrong number of records, beyond sampling noise.",
        _UTILITY,
        function="group_metrics:compute_unit_sizes",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "unit_composition": Metric(
        "Household composition",
        "The share of households with the wrong mix of members, beyond sampling noise.",
        _UTILITY,
        function="group_metrics:compute_unit_composition",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "within_unit_tables": Metric(
        "Members and transitions",
        "The share of records in the wrong cell of a column against itself in the unit's first "
        "or previous record, beyond sampling noise.",
        _UTILITY,
        function="group_metrics:compute_within_unit_tables",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "within_unit_correlation": Metric(
        "Correlations within units",
        "The gap in a number's rank correlation between records of one unit.",
        _UTILITY,
        function="group_metrics:compute_within_unit_correlation",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "broken_units": Metric(
        "Broken units",
        "The share of units that break a rule between rows, lack one head, or vary in a "
        "constant column.",
        _UTILITY,
        function="group_metrics:compute_broken_units",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "lag_correlation": Metric(
        "Correlations over time",
        "The gap in a number's rank correlation between a person's records, at the worst lag.",
        _UTILITY,
        function="group_metrics:compute_lag_correlation",
        family=MetricFamily.UNITS,
        is_per_unit=True,
    ),
    "intraclass_correlation": Metric(
        "Intraclass correlations",
        "The relative error of the share of a column's variance that lies between clusters, "
        "beyond sampling noise.",
        _UTILITY,
        function="cluster_metrics:compute_intraclass_correlation",
        family=MetricFamily.CLUSTERS,
    ),
    "cluster_sizes": Metric(
        "Sizes of clusters",
        "The largest gap between the distributions of cluster sizes, beyond sampling noise.",
        _UTILITY,
        function="cluster_metrics:compute_cluster_sizes",
        family=MetricFamily.CLUSTERS,
    ),
    "broken_clusters": Metric(
        "Broken clusters",
        "The share of clusters that vary in a column which is constant in every real one.",
        _UTILITY,
        function="cluster_metrics:compute_broken_clusters",
        family=MetricFamily.CLUSTERS,
    ),
    "key_errors": Metric(
        "Key integrity",
        "The share of a table's rows whose key is duplicated, blank or without a parent.",
        _UTILITY,
        function="related.utility:compute_key_errors",
        family=MetricFamily.RELATED_TABLES,
        is_relational=True,
    ),
    "related_rule_violations": Metric(
        "Broken rules across tables",
        "The share of rows that break a rule across tables.",
        _UTILITY,
        function="related.utility:compute_related_rule_violations",
        family=MetricFamily.RELATED_TABLES,
        is_relational=True,
    ),
    "children_per_parent": Metric(
        "Children per parent",
        "The share of parents with the wrong number of rows below them, beyond sampling noise.",
        _UTILITY,
        function="related.utility:compute_children_per_parent",
        family=MetricFamily.RELATED_TABLES,
        is_relational=True,
    ),
    "related_two_way": Metric(
        "Two-way tables across keys",
        "The share of rows in the wrong cell of columns from two tables, beyond sampling noise.",
        _UTILITY,
        function="related.utility:compute_related_two_way",
        family=MetricFamily.RELATED_TABLES,
        is_relational=True,
    ),
    "related_correlation": Metric(
        "Correlations across keys",
        "The gap in the rank correlation of numbers from two tables.",
        _UTILITY,
        function="related.utility:compute_related_correlation",
        family=MetricFamily.RELATED_TABLES,
        is_relational=True,
    ),
    "parent_detection_auc": Metric(
        "Telling synthetic parents from real",
        "How often boosted trees pick the synthetic parent from a pair, given summaries of their "
        "children; 0.5 is guessing.",
        _UTILITY,
        function="related.utility:compute_parent_detection_auc",
        family=MetricFamily.RELATED_TABLES,
        ideal=0.5,
        is_relational=True,
    ),
    "parent_detection_accuracy": Metric(
        "Accuracy in telling parents apart",
        "The share of parents that those trees classify correctly; 0.5 is guessing.",
        _UTILITY,
        function="related.utility:compute_parent_detection_accuracy",
        family=MetricFamily.RELATED_TABLES,
        ideal=0.5,
        is_relational=True,
    ),
    "statistic_error": Metric(
        "Use case: statistic",
        "The relative error, in the worst group.",
        _UTILITY,
        function="utility.use_cases:compute_statistic_error",
        family=MetricFamily.USE_CASES,
        is_per_use_case=True,
    ),
    "table_error": Metric(
        "Use case: table",
        "The share of rows in the wrong cell, beyond sampling noise.",
        _UTILITY,
        function="utility.use_cases:compute_table_error",
        family=MetricFamily.USE_CASES,
        is_per_use_case=True,
    ),
    "worst_interval_overlap": Metric(
        "Use case: regression",
        "The overlap of the worst coefficient's 95% intervals, adjusted for the number of "
        "coefficients.",
        _UTILITY,
        function="utility.coefficients:compute_worst_interval_overlap",
        family=MetricFamily.USE_CASES,
        ideal=1,
        at_least=True,
        is_per_use_case=True,
    ),
    "interval_overlap": Metric(
        "Use case: mean overlap",
        "The mean overlap of the coefficients' 95% intervals.",
        _UTILITY,
        function="utility.coefficients:compute_interval_overlap",
        family=MetricFamily.USE_CASES,
        ideal=1,
        at_least=True,
        is_per_use_case=True,
    ),
    "coefficient_difference": Metric(
        "Use case: coefficients",
        "The mean gap between coefficients, in standard errors.",
        _UTILITY,
        function="utility.coefficients:compute_coefficient_difference",
        family=MetricFamily.USE_CASES,
        is_per_use_case=True,
    ),
    "sign_agreement": Metric(
        "Use case: signs",
        "The share of coefficients with the same sign.",
        _UTILITY,
        function="utility.coefficients:compute_sign_agreement",
        family=MetricFamily.USE_CASES,
        ideal=1,
        at_least=True,
        is_per_use_case=True,
    ),
    "significance_agreement": Metric(
        "Use case: conclusions",
        "The share of coefficients that lead to the same conclusion.",
        _UTILITY,
        function="utility.coefficients:compute_significance_agreement",
        family=MetricFamily.USE_CASES,
        ideal=1,
        at_least=True,
        is_per_use_case=True,
    ),
    "variance_component_error": Metric(
        "Use case: random effects",
        "The relative error of the worst random effect's variance.",
        _UTILITY,
        function="utility.coefficients:compute_variance_component_error",
        family=MetricFamily.USE_CASES,
        is_per_use_case=True,
    ),
    "survival_error": Metric(
        "Use case: survival curve",
        "The largest gap between probabilities of survival, in the worst group.",
        _UTILITY,
        function="utility.survival_curves:compute_survival_error",
        family=MetricFamily.USE_CASES,
        is_per_use_case=True,
    ),
    "identifying_values": Metric(
        "Identifying values",
        "The number of released labels, exact numbers and dates that fewer than five real "
        "people hold, chance hits aside.",
        _RISK,
        function="risk.identifying_values:count_identifying_values",
        is_exhaustive=True,
        family=MetricFamily.IDENTITIES,
        is_joint=False,
    ),
    "copied_rows": Metric(
        "Copied rows",
        "The share of rows that are unique and reappear whole, beyond chance.",
        _RISK,
        function="risk.exact_matches:compute_copied_rows",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
        two_sided=True,
        synthesis="full",
        covers_builtin_subgroups=True,
    ),
    "copied_isolated_rows": Metric(
        "Copied isolated rows",
        "The share of rows that reappear whole, beyond chance, although they stay unique with a"
        " quarter of the columns ignored.",
        _RISK,
        function="risk.exact_matches:compute_copied_isolated_rows",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
    ),
    "proven_copying": Metric(
        "Proven copying",
        "How many times likelier, at the very least, an isolated row is to reappear whole if it"
        " was in the data.",
        _RISK,
        function="risk.exact_matches:compute_proven_copying",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
        synthesis="full",
    ),
    "copied_records": Metric(
        "Copied records",
        "The number of improbable rows that reappear, whole or nearly, clearly beyond chance.",
        _RISK,
        function="risk.copied_records:count_copied_records",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
        synthesis="full",
    ),
    "copied_values": Metric(
        "Copied rare values",
        "The share of values held by one unit alone that reappear, beyond chance.",
        _RISK,
        function="risk.rare_values:compute_copied_values",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
        two_sided=True,
    ),
    "copied_columns": Metric(
        "Copied columns",
        "The share of rows singled out, beyond chance, by columns that the file repeats.",
        _RISK,
        function="risk.copied_columns:compute_copied_columns",
        family=MetricFamily.COPIES,
        synthesis="full",
    ),
    "near_copies": Metric(
        "Near copies",
        "The share of rows with a synthetic row far closer than any real one, beyond chance.",
        _RISK,
        function="risk.distance_ratio:compute_near_copies",
        family=MetricFamily.MEMBERSHIP,
        covers_builtin_subgroups=True,
    ),
    "replicated_uniques": Metric(
        "Replicated uniques",
        "The share of rows whose keys are unique in both files, beyond chance.",
        _RISK,
        function="risk.exact_matches:compute_replicated_uniques",
        is_exhaustive=True,
        family=MetricFamily.COPIES,
        two_sided=True,
        synthesis="full",
    ),
    "disco": Metric(
        "Certain and correct disclosure (DiSCO)",
        "The share of people whose keys point to one sensitive value, their own, beyond chance.",
        _RISK,
        function="risk.correct_attribution:compute_disco",
        family=MetricFamily.ATTRIBUTE_INFERENCE,
        synthesis="full",
        needs_roles=True,
        covers_builtin_subgroups=True,
    ),
    "dcap": Metric(
        "Correct attribution (DCAP)",
        "The chance that a row with a person's keys has their sensitive value, beyond chance.",
        _RISK,
        function="risk.correct_attribution:compute_dcap",
        family=MetricFamily.ATTRIBUTE_INFERENCE,
        synthesis="full",
        needs_roles=True,
    ),
    "tcap": Metric(
        "Targeted attribution (TCAP)",
        "DiSCO among the people whose keys are in the file.",
        _RISK,
        function="risk.correct_attribution:compute_tcap",
        family=MetricFamily.ATTRIBUTE_INFERENCE,
        synthesis="full",
        needs_roles=True,
    ),
    "attribute_inference": Metric(
        "Attribute inference",
        "How much more often a model guesses a value for people in the data than for others.",
        _RISK,
        function="risk.attribute_inference:compute_attribute_inference",
        family=MetricFamily.ATTRIBUTE_INFERENCE,
        covers_builtin_subgroups=True,
    ),
    "attribute_reconstruction": Metric(
        "Attribute reconstruction",
        "How much more often solving the file's tables recovers a value for people in the data"
        " than for others.",
        _RISK,
        function="risk.attribute_reconstruction:compute_attribute_reconstruction",
        family=MetricFamily.ATTRIBUTE_INFERENCE,
    ),
    "membership_distance": Metric(
        "Membership by distance",
        "An attacker's edge in telling who was in the data from the nearest synthetic row.",
        _RISK,
        function="risk.membership_inference:compute_membership_distance",
        family=MetricFamily.MEMBERSHIP,
        synthesis="full",
        covers_builtin_subgroups=True,
    ),
    "membership_tables": Metric(
        "Membership by tables",
        "An attacker's edge in telling who was in the data from overfilled table cells.",
        _RISK,
        function="risk.membership_inference:compute_membership_tables",
        family=MetricFamily.MEMBERSHIP,
        synthesis="full",
        covers_builtin_subgroups=True,
    ),
    "membership_reconstruction": Metric(
        "Membership by reconstruction",
        "An attacker's edge in telling who was in the data by solving the file's tables for a"
        " register of candidates.",
        _RISK,
        function="risk.membership_reconstruction:compute_membership_reconstruction",
        family=MetricFamily.MEMBERSHIP,
        synthesis="full",
        covers_builtin_subgroups=True,
    ),
    "membership_tpr": Metric(
        "Confident membership claims",
        "The share of members that the best attack finds while accusing 1% of others.",
        _RISK,
        function="risk.membership_inference:compute_membership_tpr",
        family=MetricFamily.MEMBERSHIP,
        ideal=0.01,
        synthesis="full",
        covers_builtin_subgroups=True,
    ),
    "audit_tpr": Metric(
        "Isolated units found by shadow models",
        "The share of the most isolated units that an attacker who knows every other row finds "
        "while accusing 1% of others.",
        _RISK,
        function="audited_metrics:require_audit",
        family=MetricFamily.MEMBERSHIP,
        takes_metric_name=True,
        ideal=0.01,
        synthesis="full",
        is_joint=False,
        is_audited=True,
    ),
    "audit_epsilon": Metric(
        "Empirical epsilon",
        "A lower confidence bound on the privacy loss epsilon of the most exposed unit or canary.",
        _RISK,
        function="audited_metrics:require_audit",
        family=MetricFamily.MEMBERSHIP,
        takes_metric_name=True,
        synthesis="full",
        is_joint=False,
        is_audited=True,
    ),
    "epsilon": Metric(
        "Privacy loss",
        "The epsilon of differential privacy that the study has spent in all.",
        _RISK,
        function="audited_metrics:require_accountant",
        family=MetricFamily.MEMBERSHIP,
        synthesis="private",
        is_joint=False,
    ),
    "copied_units": Metric(
        "Copied units",
        "The share of units that are unique and reappear whole, beyond chance.",
        _RISK,
        function="group_metrics:compute_copied_units",
        family=MetricFamily.UNITS,
        two_sided=True,
        synthesis="full",
        is_per_unit=True,
    ),
    "copied_unit_records": Metric(
        "Copied records of units",
        "The number of improbable units that reappear, whole or nearly, clearly beyond chance.",
        _RISK,
        function="group_metrics:count_copied_unit_records",
        family=MetricFamily.UNITS,
        synthesis="full",
        is_per_unit=True,
    ),
    "near_copied_units": Metric(
        "Near copies of units",
        "The share of units with a synthetic unit far closer than any real one, beyond chance.",
        _RISK,
        function="group_metrics:compute_near_copied_units",
        family=MetricFamily.UNITS,
        synthesis="full",
        is_per_unit=True,
    ),
    "membership_units": Metric(
        "Membership of units",
        "An attacker's edge in telling which units were in the data from the nearest synthetic "
        "unit.",
        _RISK,
        function="group_metrics:compute_membership_units",
        family=MetricFamily.UNITS,
        synthesis="full",
        is_per_unit=True,
    ),
    "copied_histories": Metric(
        "Copied sets of rows",
        "The number of units whose rows reappear together, whole or nearly, clearly beyond chance.",
        _RISK,
        function="group_metrics:count_copied_unit_histories",
        family=MetricFamily.UNITS,
        synthesis="full",
        is_per_unit=True,
        is_joint=False,
    ),
    "copied_persons": Metric(
        "Copied people",
        "The number of people whose rows, in all tables or in one, reappear together clearly "
        "beyond chance.",
        _RISK,
        function="related.risk:count_copied_persons",
        family=MetricFamily.RELATED_TABLES,
        synthesis="full",
        is_joint=False,
        is_relational=True,
    ),
    "copied_clusters": Metric(
        "Copied clusters",
        "The number of clusters whose size and means repeat a real one's, clearly beyond chance.",
        _RISK,
        function="cluster_metrics:count_copied_clusters",
        family=MetricFamily.CLUSTERS,
        synthesis="full",
        is_joint=False,
    ),
    "singled_out": Metric(
        "Singled out by kept columns",
        "The share of rows that are unique on the kept columns.",
        _RISK,
        function="risk.linkage:compute_singled_out",
        family=MetricFamily.COPIES,
        synthesis="partial",
    ),
    "expected_match_rate": Metric(
        "Expected match rate",
        "The share of people that an intruder would link by guessing.",
        _RISK,
        function="risk.linkage:compute_expected_match_rate",
        family=MetricFamily.COPIES,
        synthesis="partial",
    ),
    "true_match_rate": Metric(
        "True match rate",
        "The share of people whose one best match is their own row.",
        _RISK,
        function="risk.linkage:compute_true_match_rate",
        family=MetricFamily.COPIES,
        synthesis="partial",
    ),
    "false_match_rate": Metric(
        "False match rate",
        "The share of an intruder's single best matches that are wrong.",
        _RISK,
        function="risk.linkage:compute_false_match_rate",
        family=MetricFamily.COPIES,
        ideal=1,
        at_least=True,
        synthesis="partial",
    ),
}
