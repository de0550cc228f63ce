"""Runs the private mechanism on a data frame, with OpenDP's noise or with seeded noise."""

import math
from unittest.mock import patch

import numpy as np
import pandas as pd

from synthwright.core.column import ColumnType
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.domain import build_domain
from synthwright.privacy.budget import PrivacyBudget, compute_rho
from synthwright.privacy.mechanisms import PrivateSession, compute_gaussian_scale
from synthwright.schemas.study import Study
from synthwright.synthesis.private import measuring
from synthwright.synthesis.private.synthesizer import fit_measurements
from synthwright.synthesis.private.workload import build_workload


class SeededSession(PrivateSession):
    """Noise of the same scales from a fixed seed, so that tests of accuracy are repeatable."""

    def __init__(self, budget):
        super().__init__(budget)
        self._rng = np.random.default_rng(0)

    def add_gaussian_noise(self, counts, sensitivity, rho):
        self._spend_budget(rho)
        scale = compute_gaussian_scale(sensitivity, rho)
        return counts + np.rint(self._rng.normal(0, scale, counts.shape)).astype(np.int64), scale

    def select_noisy_max(self, scores, sensitivity, rho):
        self._spend_budget(rho)
        noise = self._rng.gumbel(0, sensitivity / math.sqrt(2 * rho), len(scores))
        return [int(np.argmax(scores + noise))]


def build_table(frame, domain):
    """`frame` as a table of `domain`. A number that is a missing code becomes that code."""
    arrays, missing = {}, {}
    for column in domain.columns:
        values = arrays[column.name] = frame[column.name].reset_index(drop=True)
        if column.kind is ColumnType.CATEGORY:
            arrays[column.name] = pd.Categorical(values.astype("str"))
        elif column.kind is ColumnType.NUMBER:
            codes = values.map({float(code): code for code in column.missing_codes})
            arrays[column.name] = values.astype(float).mask(codes.notna())
            missing[column.name] = pd.Categorical(codes.astype("str"))
    return Table(domain.columns, pd.DataFrame(arrays), missing)


def measure_frame(frame, settings, epsilon=1.0, rows_per_unit=1, session_type=SeededSession):
    study = Study.model_validate(settings)
    domain = build_domain(study)
    budget = PrivacyBudget(compute_rho(epsilon, 1e-9), 1e-9, rows_per_unit)
    with patch.object(measuring, "PrivateSession", session_type):
        return measuring.measure_table(
            build_table(frame, domain), domain, build_workload(study, domain), budget
        )


def sample_table(measurements, settings, row_count=None, seed=0):
    study = Study.model_validate(settings)
    fitted = fit_measurements(measurements, build_domain(study), study, study.synthesis, Seed(seed))
    return fitted.sample(row_count, Seed(seed)).implicates[0]


def synthesize_table(frame, settings, epsilon=1.0):
    return sample_table(measure_frame(frame, settings, epsilon), settings)
