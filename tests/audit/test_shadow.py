"""Shadow models, on planted recipes whose leaks are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from support.datasets import HOUSEHOLDS, PANEL, generate_households, generate_panel, generate_people
from support.planted_recipes import (
    OUTLIER_INDEX,
    create_candidate,
    create_independent_recipe,
    generate_people_with_outlier,
)
from synthwright.audit.cutoffs import measure_cutoff_share, probe_cutoffs
from synthwright.audit.report import TargetGroup
from synthwright.audit.scoring import compute_epsilon_bound, estimate_epsilon
from synthwright.audit.shadow import attack_with_shadow_models, draw_shadow_sample
from synthwright.audit.targets import EncodedUnits, add_canaries
from synthwright.core.errors import DataError
from synthwright.core.seed import Seed
from synthwright.core.unit_counts import count_units_per_level
from synthwright.gold.build import build_gold_table
from synthwright.gold.groups import find_group_violations
from synthwright.schemas.study import Study

STUDY = Study()


def build_table(frame, study=STUDY):
    return build_gold_table(study, frame).table


def copy_common_labels(training, reference, seed):
    counts = count_units_per_level(training, "region")
    is_common = training.frame["region"].isin(counts.index[counts >= 5]).to_numpy()
    return create_candidate(training.take(is_common))


@pytest.fixture(scope="module")
def table():
    return build_table(generate_people_with_outlier())


def test_attack_with_shadow_models_recipe_that_ignores_data_has_no_advantage(table):
    recipe = create_independent_recipe(STUDY, [])
    result = attack_with_shadow_models(
        draw_shadow_sample(table, Seed(1)), recipe, STUDY, Seed(1), refit_count=200
    )
    assert [attack.epsilon for attack in result.attacks] == [0, 0, 0]
    assert all(attack.tpr < 0.04 and attack.tpr_low <= 0.01 for attack in result.attacks)


def test_draw_shadow_sample_large_table_keeps_outlier():
    sample = draw_shadow_sample(build_table(generate_people_with_outlier(3000)), Seed(1), 100)
    assert len(sample.units.table) == 100
    assert sample.source_rows[sample.isolated_units[0]] == OUTLIER_INDEX


@pytest.mark.parametrize(
    ("frame", "study"),
    [
        (generate_households(120), Study(households=HOUSEHOLDS)),
        (generate_panel(120), Study(panel=PANEL)),
    ],
    ids=["households", "panel"],
)
def test_add_canaries_grouped_rows_gives_new_valid_units(frame, study):
    units = EncodedUnits(build_table(frame, study))
    table = add_canaries(units, study, 10, np.arange(3), np.random.default_rng(0))
    assert EncodedUnits(table).unit_count == units.unit_count + 10
    assert not any(mask.any() for _, mask in find_group_violations(table, study.grouping))
    canary_rows = table.frame.iloc[len(units.table) :]
    assert len(canary_rows.merge(units.table.frame.drop_duplicates())) < len(canary_rows) / 2


def test_draw_shadow_sample_too_few_units_raises_data_error(table):
    with pytest.raises(DataError, match="at least 100 units"):
        draw_shadow_sample(table.take(np.arange(99)), Seed(1))


@pytest.mark.parametrize(("holdout_fraction", "low", "high"), [(0, 1, 1), (0.2, 0.15, 0.55)])
def test_probe_cutoffs_fifth_holder_is_found_unless_held_out(table, holdout_fraction, low, high):
    probes = probe_cutoffs(
        table, copy_common_labels, STUDY, Seed(1), holdout_fraction=holdout_fraction, refit_count=80
    )
    rates = {probe.group: probe.tpr for probe in probes}
    assert low <= rates[TargetGroup.LABEL_CUTOFF] <= high
    assert rates[TargetGroup.TAIL] > 0.6


def test_probe_cutoffs_discrete_number_has_its_own_probe():
    table = build_table(generate_people_with_outlier().assign(rooms=np.arange(200) % 20))
    probes = probe_cutoffs(table, copy_common_labels, STUDY, Seed(1), refit_count=40)
    assert {probe.group: probe.tpr for probe in probes}[TargetGroup.NUMBER_CUTOFF] == 1


def test_measure_cutoff_share_counts_holders_of_label_with_five_units():
    frame = generate_people(200)
    frame.loc[:4, "region"], frame.loc[5:10, "region"] = "island", "coast"
    table = build_table(frame)
    assert measure_cutoff_share(table) == 5 / 200
    public_columns = tuple(replace(column, public=("island",)) for column in table.columns)
    assert measure_cutoff_share(replace(table, columns=public_columns)) == 0


def test_compute_epsilon_bound_matches_exact_binomial_intervals():
    tpr, fpr = (binomtest(count, 100).proportion_ci(0.95) for count in (60, 3))
    bound = compute_epsilon_bound(*np.array([[60], [100], [3], [100]]), alpha=0.05)
    assert bound[0] == pytest.approx(np.log(tpr.low / fpr.high))


def test_estimate_epsilon_randomized_response_stays_below_true_epsilon():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(40):
        is_included = rng.random((400, 20)) < 0.5
        scores = is_included ^ (rng.random((400, 20)) < 1 / (1 + np.e))  # Epsilon is 1.
        bounds.append(estimate_epsilon(1.0 * scores, is_included, np.arange(400) < 200, 0.05))
    assert np.mean(np.array(bounds) > 1) <= 0.05 and np.median(bounds) > 0.4
