"""One accountant for measurements and validation answers."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal

import pytest

from synthwright.core.errors import DataError
from synthwright.privacy.accountant import Accountant, BudgetExceededError, PrivacyLoss
from synthwright.schemas.differential_privacy import DifferentialPrivacy
from synthwright.schemas.validation_server import Budget


@pytest.fixture
def accountant(tmp_path):
    return Accountant(tmp_path / "workspace" / "study")


def test_charge_measurement_without_total_allows_one_key(accountant):
    settings = DifferentialPrivacy(epsilon=1)
    accountant.charge_measurement("a", settings)
    accountant.charge_measurement("a", settings)
    with pytest.raises(BudgetExceededError, match="total_epsilon to at least 11"):
        accountant.charge_measurement("b", DifferentialPrivacy(epsilon=10))
    assert accountant.sum_charges() == PrivacyLoss(1, Decimal(1), Decimal(0), Decimal("1e-9"))


def test_total_epsilon_limits_measurements_and_answers_together(accountant):
    settings = DifferentialPrivacy(epsilon=1, total_epsilon=2.2)
    accountant.charge_measurement("a", settings)
    accountant.charge_request("r1", "Ann", "key", 0.5, Budget(per_user=5), 2.2)
    with pytest.raises(BudgetExceededError, match=r"spent 1\.5"):
        accountant.charge_measurement("b", settings)
    with pytest.raises(BudgetExceededError, match=r"0\.7 of the study's total"):
        accountant.charge_request("r2", "Ann", "key", 0.8, Budget(per_user=5), 2.2)
    assert accountant.sum_charges().epsilon == Decimal("1.5")


def test_charge_measurement_concurrently_stays_within_total(accountant):
    def charge_key(index):
        with suppress(BudgetExceededError):
            settings = DifferentialPrivacy(epsilon=0.1, total_epsilon=0.3)
            Accountant(accountant.study_directory).charge_measurement(f"key{index}", settings)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(charge_key, range(16)))
    assert accountant.sum_charges().measurement_count == 3


def test_get_or_draw_after_crash_keeps_charge_and_stores_one_result(accountant):
    def crash():
        raise KeyboardInterrupt

    def draw_while_another_process_stores():
        accountant.get_or_draw("a", "marginals", lambda: b"first")
        return b"second"

    accountant.charge_measurement("a", DifferentialPrivacy(epsilon=1))
    with pytest.raises(KeyboardInterrupt):
        accountant.get_or_draw("a", "marginals", crash)
    assert accountant.sum_charges().epsilon == 1
    assert accountant.get_or_draw("a", "marginals", draw_while_another_process_stores) == b"first"
    assert accountant.get_or_draw("a", "marginals", crash) == b"first"


def test_charge_measurement_with_deleted_database_raises(accountant):
    accountant.charge_measurement("a", DifferentialPrivacy(epsilon=1))
    accountant.path.unlink()
    with pytest.raises(DataError, match="Restore its latest backup"):
        accountant.charge_measurement("a", DifferentialPrivacy(epsilon=1))


def test_sum_charges_with_only_the_charges_table_counts_its_answers(accountant):
    accountant.path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(accountant.path)) as database, database:
        database.execute("CREATE TABLE charges (request, user, credential, epsilon, made, answer)")
        database.execute("INSERT INTO charges VALUES ('r', 'Ann', 'key', '0.25', '', NULL)")
    assert accountant.sum_charges() == PrivacyLoss(validation_epsilon=Decimal("0.25"))


def test_sum_charges_without_charges_writes_nothing(accountant, tmp_path):
    assert accountant.sum_charges() == PrivacyLoss()
    assert not any(tmp_path.iterdir())
