"""Step 2: from a training table to a validated candidate.

`fit_pipeline` is the half that learns, and `sample_candidate` the half that draws.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from synthwright.core.candidate import Candidate
from synthwright.core.dataset import Dataset, list_private_tables
from synthwright.core.errors import SynthwrightError
from synthwright.core.sample_design import NO_DESIGN, SampleDesign
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.related_validation import validate_linked_implicate
from synthwright.gold.schema_validation import validate_implicate
from synthwright.inference.design_columns import describe_design
from synthwright.inference.variance_inflation import measure_variance_inflation
from synthwright.io.formatting import drop_unused_labels
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study, select_table_plan
from synthwright.synthesis.base import FittedSynthesizer, SynthesisOptions
from synthwright.synthesis.constraints.verification import restore_column_metadata
from synthwright.synthesis.design_columns import add_design_columns
from synthwright.synthesis.label_cutoffs import clear_withheld_labels, withhold_labels
from synthwright.synthesis.linked.synthesizer import LinkedSynthesizer
from synthwright.synthesis.registry import create_synthesizer
from synthwright.synthesis.relational.cluster_sizes import add_cluster_sizes
from synthwright.synthesis.weights import adjust_weights, check_weights_are_drawn


@dataclass(frozen=True, repr=False, eq=False)
class FittedPipeline:
    """A fitted synthesizer, with all that the steps after its draw need. It is confidential."""

    synthesizer: FittedSynthesizer
    training: Any  # A `Table` or a `Dataset`.
    study: Study
    plan: Plan
    design: SampleDesign
    default_row_count: int
    weight_total: float | None  # None if there is no weight column.
    tables: Mapping[str, FittedPipeline] = field(default_factory=dict)  # Of a dataset, by name.


def synthesize_candidate[Data: (Table, Dataset)](
    training: Data,
    options: SynthesisOptions,
    seed: Seed,
    reference: Data | None = None,
    design: SampleDesign = NO_DESIGN,
) -> Candidate[Data]:
    """Call `fit_pipeline` and then `sample_candidate`, both with `seed`."""
    return sample_candidate(fit_pipeline(training, options, seed, reference, design), seed)


def draw_implicates[Data: (Table, Dataset)](
    training: Data, options: SynthesisOptions, seed: Seed, reference: Data
) -> Candidate[Data]:
    """The candidate of `synthesize_candidate`, without design columns and variance inflation."""
    return _sample_implicates(fit_pipeline(training, options, seed, reference), seed)


def fit_pipeline(
    training: Table | Dataset,
    options: SynthesisOptions,
    seed: Seed,
    reference: Any = None,
    design: SampleDesign = NO_DESIGN,
) -> FittedPipeline:
    """Fit the plan's synthesizer to `training`.

    Unless the study sets them, the row count and the weight total are those of `reference`, which
    is the gold-standard dataset with its holdout, or else of `training`. `design` supplies the
    replicate weights and the numbering of a composite id.
    """
    if options.study.differential_privacy:
        raise SynthwrightError("A study with differential_privacy cannot be fitted without noise.")
    reference = training if reference is None else reference
    if isinstance(training, Dataset):
        return _fit_dataset(training, options, seed, reference)
    training = _prepare_training(training, reference, options)
    synthesizer = create_synthesizer(options).fit(
        add_cluster_sizes(training, reference, options.study), seed
    )
    return _build_pipeline(synthesizer, training, reference, options, design)


def _fit_dataset(
    training: Dataset, options: SynthesisOptions, seed: Seed, reference: Dataset
) -> FittedPipeline:
    """Fit one synthesizer to all tables. The steps before and after it run once for each."""
    study, plan = options.study, options.plan
    table_options = {
        name: replace(
            options, study=build_table_study(study, name), plan=select_table_plan(plan, name)
        )
        for name in list_private_tables(training)
    }
    training = training.replace_tables(
        {
            name: _prepare_training(training.tables[name], reference.tables[name], each)
            for name, each in table_options.items()
        }
    )
    synthesizer: Any = LinkedSynthesizer(options).fit(training, seed, reference)
    tables = {
        name: _build_pipeline(synthesizer, training.tables[name], reference.tables[name], each)
        for name, each in table_options.items()
    }
    row_count = plan.rows or len(reference)
    return FittedPipeline(synthesizer, training, study, plan, NO_DESIGN, row_count, None, tables)


def _prepare_training(training: Table, reference: Table, options: SynthesisOptions) -> Table:
    check_weights_are_drawn(training, options.plan)
    if options.cutoff_secret is None:
        return training
    return withhold_labels(training, reference, options.study, options.plan, options.cutoff_secret)


def _build_pipeline(
    synthesizer: FittedSynthesizer,
    training: Table,
    reference: Table,
    options: SynthesisOptions,
    design: SampleDesign = NO_DESIGN,
) -> FittedPipeline:
    study, plan = options.study, options.plan
    weights = reference.get_weights()
    weight_total = None if weights is None else study.survey.population or float(weights.sum())
    row_count = plan.rows or len(reference)
    return FittedPipeline(synthesizer, training, study, plan, design, row_count, weight_total)


def sample_candidate(
    fitted: FittedPipeline, seed: Seed, row_count: int | None = None
) -> Candidate[Any]:
    """Draw and validate the plan's implicates, of `row_count` rows or else the default count."""
    candidate = _sample_implicates(fitted, seed, row_count)
    training, study, provenance = fitted.training, fitted.study, candidate.provenance
    if provenance.rule is not None:
        design = describe_design(training, study)
        if design is None and isinstance(training, Dataset):
            provenance = replace(provenance, rule=None)
        else:
            inflation = measure_variance_inflation(training, candidate, seed, study)
            provenance = replace(provenance, variance_inflation=inflation, design=design)
        candidate = replace(candidate, provenance=provenance)
    if isinstance(training, Dataset):
        return candidate
    return add_design_columns(candidate, training, fitted.design, study, seed)


def _sample_implicates(
    fitted: FittedPipeline, seed: Seed, row_count: int | None = None
) -> Candidate[Any]:
    candidate = fitted.synthesizer.sample(row_count or fitted.default_row_count, seed)
    return finalize_implicates(fitted, candidate, seed)


def finalize_implicates(
    fitted: FittedPipeline, candidate: Candidate[Any], seed: Seed
) -> Candidate[Any]:
    """Remove withheld labels from the synthesizer's `candidate`, rake its weights and validate."""
    training, study = fitted.training, fitted.study
    if isinstance(training, Dataset):
        return _finalize_datasets(fitted, candidate, seed)
    # Kept columns bypass the encoders, which remove the labels of values that they withhold.
    kept_names = candidate.provenance.kept
    implicates = tuple(drop_unused_labels(table, kept_names) for table in candidate.implicates)
    candidate = replace(candidate, implicates=tuple(map(clear_withheld_labels, implicates)))
    if (total := fitted.weight_total) is not None:
        candidate = adjust_weights(candidate, training, study, fitted.plan, total, seed)
    for implicate in candidate.implicates:
        validate_implicate(restore_column_metadata(implicate, training), study)
    return candidate


def _finalize_datasets(
    fitted: FittedPipeline, candidate: Candidate[Dataset], seed: Seed
) -> Candidate[Dataset]:
    implicates = tuple(each.fill_public_keys().propagate_units() for each in candidate.implicates)
    candidate, notices = replace(candidate, implicates=implicates), [*candidate.provenance.notices]
    for name, table_pipeline in fitted.tables.items():
        part = finalize_implicates(
            table_pipeline, candidate.select_table(name), seed.derive_child("table", name)
        )
        pairs = zip(implicates, part.implicates, strict=True)
        implicates = tuple(dataset.replace_tables({name: table}) for dataset, table in pairs)
        notices += part.provenance.notices
    for implicate in implicates:
        restored = implicate.map_private_tables(
            lambda name, table: restore_column_metadata(table, fitted.training.tables[name])
        )
        validate_linked_implicate(restored, fitted.study)
    provenance = replace(candidate.provenance, notices=tuple(dict.fromkeys(notices)))
    return replace(candidate, implicates=implicates, provenance=provenance)
