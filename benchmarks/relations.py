"""The cost of finding exact relations, and whether they hold in the output, with no rules declared.

python benchmarks/relations.py [TABLE ...]
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, print_table

from synthwright.api.synthesize import to_study
from synthwright.core.expression import parse_expression
from synthwright.core.seed import Seed
from synthwright.gold.build import build_table_and_report
from synthwright.gold.relations import RelationKind, find_relations
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.synthesis.base import SynthesisOptions

TABLES = ("flights", "ce2015", "loans", "national2019")
COLUMN_COUNTS = (40, 80, 160, 320)
GENERATED_ROWS = 10_000
NIST_STUDY = Path(__file__).parents[1] / "docs/studies/national2019.yaml"
MAX_OVERHEAD, MAX_NIST_FRACTION = 0.15, 0.001
MAX_GROWTH_PER_PAIR = 1.25  # Allows for timing noise.


def build_table(source):
    return build_table_and_report(to_study(None), source)[0]


def synthesize_table(table, **plan):
    study = to_study({"synthesis": plan})
    options = SynthesisOptions(study, study.synthesis)
    return synthesize_candidate(table, options, Seed(0)).implicates[0]


def measure_cpu_seconds(function, table, repeats=3):
    """The least CPU time of `function` on a copy of `table`, for which no search is cached."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        function(table.select(table.names))
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_overhead():
    table = build_table(get_table_path("adult"))
    search = measure_cpu_seconds(find_relations, table)
    synthesis = measure_cpu_seconds(synthesize_table, table)
    overhead = search / (synthesis - search)
    print(
        f"adult: the search takes {search:.2f} of {synthesis:.2f} CPU s, and adds {overhead:.1%}\n"
    )
    return overhead <= MAX_OVERHEAD


def generate_frame(column_count):
    """Blocks of five columns: two parts, their total, a filter question and its follow-up."""
    rng, columns = np.random.default_rng(0), []
    for _ in range(column_count // 5):
        first, second, amount = rng.lognormal(6, 1, (3, GENERATED_ROWS)).round()
        answer = rng.choice(["yes", "no"], GENERATED_ROWS)
        columns += [first, second, first + second, answer, np.where(answer == "no", np.nan, amount)]
    return pd.DataFrame({f"c{index}": values for index, values in enumerate(columns)})


def measure_growth():
    rows = {}
    for count in COLUMN_COUNTS:
        seconds = measure_cpu_seconds(find_relations, build_table(generate_frame(count)), 1)
        rows[count] = {"CPU s": seconds, "µs per pair": 2e6 * seconds / (count * (count - 1))}
    growth = pd.DataFrame(rows).T.rename_axis("columns")
    print_table(growth.round(2))
    per_pair = growth["µs per pair"]
    return per_pair.iloc[-1] <= MAX_GROWTH_PER_PAIR * per_pair.iloc[0]


def check_tables(names):
    rows, is_passed = {}, True
    for name in names:
        table = build_table(get_table_path(name))
        relations, synthetic = find_relations(table), synthesize_table(table)
        counts = Counter(relation.kind for relation in relations)
        violation_count = np.any([each.find_violations(synthetic) for each in relations], 0).sum()
        rows[name] = {kind: counts[kind] for kind in RelationKind} | {
            "rows broken": violation_count
        }
        is_passed &= not violation_count
        for kind in RelationKind:
            for relation in [each for each in relations if each.kind is kind][:5]:
                print(f"{name}: {relation.description}")
        if name == "national2019":
            rules = map(parse_expression, to_study(NIST_STUDY).rules)
            is_valid = np.all([rule.evaluate_constraint(synthetic) for rule in rules], axis=0)
            print(f"{name}: {np.sum(~is_valid)} of {len(synthetic):,} rows break NIST's rules")
            is_passed &= np.mean(~is_valid) <= MAX_NIST_FRACTION
    print_table(pd.DataFrame(rows).T.rename_axis("table"))
    return is_passed


def main():
    """With table names, only those tables are checked, and nothing is timed."""
    results = [] if sys.argv[1:] else [measure_overhead(), measure_growth()]
    sys.exit(not all([*results, check_tables(sys.argv[1:] or TABLES)]))


if __name__ == "__main__":
    main()
