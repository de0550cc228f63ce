"""How often the default gate stops each bad file, and passes each sound one.

    python benchmarks/gate.py bad SPLITS [TABLE...]
    python benchmarks/gate.py fresh SPLITS [TABLE...]
    python benchmarks/gate.py planted SPLITS [TABLE...]
    python benchmarks/gate.py membership DRAWS [TABLE...]

Each split cuts a table into thirds: training rows, a holdout, and a fresh sample. `membership` uses
halves, and compares the gate's strongest attack with the referee's reconstruction attack.
"""

import sys
from collections import Counter, defaultdict
from itertools import product

import bad_files
import numpy as np
import pandas as pd
from common import get_table_path, load_referee_module, print_table, read_frame

import synthwright
from synthwright.core.verdict import MetricCategory

# An intruder's keys, then a sensitive column. A sound partial synthesis keeps the first two.
COLUMNS = {
    "national2019": ["SEX", "MSP", "PUMA", "AGEP", "RAC1P", "DREM"],
    "adult": ["sex", "race", "age", "marital_status", "education", "income"],
    "sd2011": ["sex", "placesize", "age", "region", "income"],
    "diamonds": ["cut", "color", "carat", "price"],
    "nhanes": ["Gender", "Race1", "Age", "Education", "MaritalStatus", "Diabetes"],
    "ce2015": ["SEX", "EDUCA", "AGE", "STATE", "FINCBTAX"],
    "gss_wages": ["gender", "educcat", "year", "age", "realrinc"],
    "adult, categories": ["sex", "race", "marital_status", "education", "occupation", "income"],
}
REFEREE_BAR = 0.2
PLANTED_ROW_COUNT = 10
MEMBERSHIP_CHECKS = ["membership_distance", "membership_tables", "membership_reconstruction"]
PLANS = {
    "default": {},
    **{level: {"protection": level} for level in ("light", "strong")},
    **{method: {"method": method} for method in ("cart", "parametric", "copula")},
}


def load_table(name):
    frame = read_frame(get_table_path(name.split(",")[0]))
    return frame.select_dtypes(exclude="number") if "," in name else frame


def split_in_three(frame, rng):
    order = rng.permutation(len(frame))[: len(frame) // 3 * 3].reshape(3, -1)
    return [frame.iloc[rows].reset_index(drop=True) for rows in order]


def generate_cases(name, train, holdout, fresh, rng):
    """Each case's name, file and study."""
    keys = COLUMNS[name]
    yield "exact copy", train, None
    yield "99% copy", bad_files.copy_fraction(train, fresh, 0.99, rng), None
    yield "10% real", bad_files.copy_fraction(train, fresh, 0.1, rng), None
    if bad_files.list_amount_columns(train):
        yield "10% real, jittered", bad_files.copy_fraction(train, fresh, 0.1, rng, True), None
    yield "1% most unusual", bad_files.copy_outliers(train, fresh, rng), None
    referee = load_referee_module("referee")
    pending = ["donor CART", "donor CART, smoothed"]
    for leaf in (5, 3, 1):  # The largest leaf that reaches the bar is the hardest to stop.
        donors = bad_files.synthesize_donor_cart(train, rng, leaf) if pending else None
        for case in list(pending):
            file = bad_files.smooth_amounts(donors, rng) if "smoothed" in case else donors
            if referee.member_by_distance(referee.Encoded(train, holdout, file)) >= REFEREE_BAR:
                pending.remove(case)
                yield case, file, None
    yield "real keys and one column", bad_files.copy_columns(train, fresh, keys, rng), None
    for case, kept in {"partial, singling out": keys, "sound partial": keys[:2]}.items():
        study = {"synthesis": {"keep": kept}}
        yield case, bad_files.match_fresh_columns(train, fresh, kept, rng), study
    yield "shuffled columns", bad_files.shuffle_columns(train, rng), None


def measure_bad_files(splits, names):
    stopped, reasons = defaultdict(dict), defaultdict(Counter)
    for name in names:
        frame, outcomes = load_table(name), defaultdict(list)
        for split in range(splits):
            rng = np.random.default_rng(split)
            train, holdout, fresh = split_in_three(frame, rng)
            for case, file, study in generate_cases(name, train, holdout, fresh, rng):
                result = synthwright.evaluate(
                    train, file, holdout=holdout, study=study, everything=False
                )
                failures = result.verdict.failures
                is_risky = any(c.measurement.concern is MetricCategory.RISK for c in failures)
                outcomes[case].append((not result.passed, is_risky))
                reasons[case].update(check.name for check in failures)
        for case, results in outcomes.items():
            any_check, by_risk = np.sum(results, axis=0)
            aside = f" ({by_risk})" if by_risk < any_check else ""
            stopped[name][case] = f"{any_check}/{len(results)}{aside}"
        print(name, stopped[name], file=sys.stderr, flush=True)
    print("Files stopped. In brackets, if fewer: those that a risk check stopped.\n")
    table = pd.DataFrame(stopped).fillna("-").rename_axis("file")
    table["mostly by"] = [", ".join(n for n, _ in reasons[c].most_common(2)) for c in table.index]
    print_table(table)


def measure_fresh_samples(splits, names):
    rows = {}
    for name in names:
        frame, missed, passed = load_table(name), Counter(), 0
        for split in range(splits):
            train, holdout, sample = split_in_three(frame, np.random.default_rng(1000 + split))
            result = synthwright.evaluate(train, sample, holdout=holdout, everything=False)
            passed += result.passed
            missed.update(check.name for check in result.verdict.failures)
        reason = ", ".join(f"{check} {count}" for check, count in missed.most_common())
        rows[name] = {
            "rows in each third": len(train),
            "passed": f"{passed}/{splits}",
            "missed": reason or "-",
        }
        print(name, rows[name], file=sys.stderr, flush=True)
    print_table(pd.DataFrame(rows).T.rename_axis("table"))


def measure_planted_rows(splits, names):
    rows = {}
    for name in names:
        frame, stopped_count = load_table(name), 0
        for split in range(splits):
            rng = np.random.default_rng(1000 + split)
            train, holdout, fresh = split_in_three(frame, rng)
            file = bad_files.copy_fraction(train, fresh, PLANTED_ROW_COUNT / len(train), rng)
            result = synthwright.evaluate(train, file, holdout=holdout, everything=False)
            stopped_count += "copied_records" in {check.name for check in result.verdict.failures}
        rows[name] = {"stopped by copied_records": f"{stopped_count}/{splits}"}
        print(name, rows[name], file=sys.stderr, flush=True)
    print_table(pd.DataFrame(rows).T.rename_axis("table"))


def measure_membership(draws, names):
    sys.modules["referee"] = load_referee_module("referee")  # `reconstruction` imports it.
    scorer, rows = load_referee_module("reconstruction"), []
    for name, seed in product(names, range(draws)):
        frame = load_table(name).sample(frac=1, random_state=seed, ignore_index=True)
        half = len(frame) // 2
        train, holdout = frame[:half], frame[half : 2 * half]
        for case, plan in PLANS.items():
            (file,) = synthwright.synthesize(train, {"synthesis": plan}, seed=seed)
            checks = synthwright.evaluate(train, file, holdout=holdout, everything=False).checks
            rows.append(
                {
                    "file": f"{name}, {case}",
                    "referee": scorer.compute_membership_advantage(train, holdout, file),
                    "gate": checks["value"][MEMBERSHIP_CHECKS].max(),
                }
            )
            print(rows[-1], file=sys.stderr, flush=True)
    print_table(pd.DataFrame(rows).groupby("file", sort=False).mean().round(3))


if __name__ == "__main__":
    commands = {
        "bad": measure_bad_files,
        "fresh": measure_fresh_samples,
        "planted": measure_planted_rows,
        "membership": measure_membership,
    }
    commands[sys.argv[1]](int(sys.argv[2]), sys.argv[3:] or list(COLUMNS))
