"""How often combined 95% intervals cover the truth in samples of households, people and schools.

    python benchmarks/clustered_intervals.py [--samples 40] [--saved DIRECTORY] [DESIGN ...]

A real table is the population, and whole clusters are drawn from it with replacement. Successive
samples cycle through `PLANS`, with no use cases. Exits 1 if a design covers less than 93%.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame

import synthwright

REQUIRED_COVERAGE = 93
PLANS = (
    {},
    {"implicates": 5},
    {"implicates": 2, "protection": 1.0},
    {"implicates": 3, "method": "cart"},
)


@cache
def load_households():
    people = read_frame(get_table_path("pslm_persons"))
    return pd.DataFrame(
        {
            "cluster": people.hhcode,
            "province": people.Province,
            "region": people.Region,
            "relation": np.where(people.s1aq02 == "Head", "head", "other"),
            "sex": people.s1aq04,
            "age": people.age,
            "married": np.where(people.s1aq07.str.contains("urrently"), "yes", "no"),
        }
    ).loc[lambda frame: (frame.relation == "head").groupby(frame.cluster).transform("sum") == 1]


@cache
def load_panel():
    names = ["year", "xage", "female", "logc", "income", "disea", "mdvis", "meddol"]
    records = read_frame(get_table_path("randhie"))
    return records[names].round(2).assign(cluster=records.zper)


@cache
def load_schools():
    pupils = read_frame(get_table_path("chem97"))
    return pupils[["score", "gender", "age", "gcsescore"]].round(2).assign(cluster=pupils.school)


@cache
def load_school_panel():
    records = read_frame(get_table_path("star_long"))
    names = ["id", "yrs", "schtype", "cltype", "sx", "ses", "read", "math"]
    # A pupil who moves belongs to no one cluster, so the population is those who stay.
    stays = records.groupby("id").sch.transform("nunique") == 1
    return records[names].assign(cluster=records.sch)[stays].drop_duplicates(["id", "yrs"])


def add_household_terms(frame):
    head_ages = frame.age.where(frame.relation == "head").groupby(frame.cluster).transform("max")
    return frame.assign(head_age=head_ages, members=frame.groupby("cluster").age.transform("size"))


def add_previous_spending(frame):
    frame = frame.sort_values(["cluster", "year"]).assign(spending=np.log1p(frame.meddol.clip(0)))
    return frame.assign(previous=frame.groupby("cluster").spending.shift())


def add_school_means(frame):
    return frame.assign(school_gcse=frame.groupby("cluster").gcsescore.transform("mean"))


def add_gains(frame):
    frame = frame.sort_values(["id", "yrs"])
    return frame.assign(gain=frame.groupby("id").math.diff())


def split_panel(frame):
    """The panel as two related tables."""
    first_records = frame.drop_duplicates("cluster")
    return {
        "people": first_records[["cluster", "female", "logc", "income", "disea"]],
        "years": frame[["cluster", "year", "xage", "mdvis", "meddol"]],
    }


def split_schools(frame):
    schools = frame.groupby("cluster", as_index=False).agg(
        girls=("gender", lambda g: g.eq("F").all())
    )
    return {"schools": schools, "pupils": frame}


def add_survey_design(frame):
    """Strata of four schools each, and weights that depend on nothing."""
    return frame.assign(stratum=frame.cluster // 4, weight=100.0 + frame.cluster % 7)


@dataclass(frozen=True)
class Design:
    load_population: Callable
    cluster_count: int
    study: dict
    add_terms: Callable
    formulas: tuple
    prepare: Callable = lambda frame: frame


PANEL_FORMULAS = (
    "spending ~ 1", "mdvis ~ 1", "spending ~ logc + female + xage + disea", "spending ~ previous",
    "mdvis ~ logc + year",
)  # fmt: skip
SCHOOL_FORMULAS = (
    "score ~ 1", "gcsescore ~ 1", "score ~ gcsescore + gender + age", "score ~ school_gcse",
    "score ~ gender",
)  # fmt: skip
CHILD_KEY = [{"columns": "cluster", "references": "people"}]
SCHOOL_KEY = [{"columns": "cluster", "references": "schools"}]
DESIGNS = {
    "households": Design(
        load_households, 600,
        {"households": {"id": "cluster", "relationship": "relation", "order": ["head"]}},
        add_household_terms,
        ("age ~ 1", "members ~ region", "age ~ head_age + sex", "age ~ married * sex",
         "I(1.0 * (region == 'urban')) ~ 1"),
    ),
    "panel": Design(
        load_panel, 800, {"panel": {"id": "cluster", "time": "year"}}, add_previous_spending,
        (*PANEL_FORMULAS, "spending ~ logc + female + (1 | cluster)"),
    ),
    "pupils in schools": Design(
        load_schools, 120, {"clusters": [{"id": "cluster"}]}, add_school_means,
        (*SCHOOL_FORMULAS, "score ~ gcsescore + gender + (1 | cluster)"),
    ),
    "panel in schools": Design(
        load_school_panel, 30,
        {"clusters": [{"id": "cluster"}], "panel": {"id": "id", "time": "yrs"}}, add_gains,
        ("math ~ 1", "gain ~ 1", "math ~ cltype + yrs + sx + ses", "read ~ math", "gain ~ ses"),
    ),
    "strata and sampling units": Design(
        load_schools, 120,
        {"survey": {"strata": "stratum", "sampling_units": "cluster"},
         "columns": {"weight": {"role": "weight"}}},
        add_school_means, SCHOOL_FORMULAS, add_survey_design,
    ),
    "related: people and years": Design(
        load_panel, 800,
        {"tables": {"people": {"primary_key": "cluster"},
                    "years": {"foreign_keys": CHILD_KEY, "time": "year"}}},
        lambda tables: add_previous_spending(tables["years"].merge(tables["people"])),
        PANEL_FORMULAS, split_panel,
    ),
    "related: schools and pupils": Design(
        load_schools, 120,
        {"tables": {"schools": {"primary_key": "cluster"},
                    "pupils": {"foreign_keys": SCHOOL_KEY, "privacy_unit": True}}},
        lambda tables: add_school_means(tables["pupils"]), SCHOOL_FORMULAS, split_schools,
    ),
}  # fmt: skip


def draw_clusters(population, cluster_count, rng):
    groups = list(population.groupby("cluster").indices.values())
    drawn = [groups[index] for index in rng.integers(len(groups), size=cluster_count)]
    numbers = np.repeat(np.arange(cluster_count), list(map(len, drawn)))
    sample = population.iloc[np.concatenate(drawn)].reset_index(drop=True).assign(cluster=numbers)
    return (
        sample.assign(id=sample.groupby(["cluster", "id"]).ngroup()) if "id" in sample else sample
    )


def estimate_terms(design, implicates, **options):
    """The combined results of all formulas, without the variance components."""
    frames = [design.add_terms(implicate) for implicate in implicates]
    for frame, implicate in zip(frames, implicates, strict=True):
        frame.attrs = (implicate.popitem()[1] if isinstance(implicate, dict) else implicate).attrs
    results = {f: synthwright.combine(frames, f, **options) for f in design.formulas}
    return pd.concat(results).dropna(subset="se"), frames[0].attrs.get("variance_inflation")


def estimate_real_terms(design, frame):
    options = {"rule": "simple", "training_rows": len(frame), "target": "sample"}
    return estimate_terms(design, [design.prepare(frame)], clusters="cluster", **options)[0]


@cache
def compute_truth(name):
    return estimate_real_terms(DESIGNS[name], DESIGNS[name].load_population()).estimate


def simulate_sample(name, number):
    design, truth, seed = DESIGNS[name], compute_truth(name), crc32(f"{name} {number}".encode())
    rng, plan = np.random.default_rng(seed), PLANS[number % len(PLANS)]
    sample = draw_clusters(design.load_population(), design.cluster_count, rng)
    study = design.study | {"synthesis": plan}
    combined, factor = estimate_terms(
        design, synthwright.synthesize(design.prepare(sample), study, seed=seed)
    )
    real = estimate_real_terms(design, sample)
    errors, real_errors = (
        ((each.estimate - truth).abs() / (each.high - each.estimate)).reindex(truth.index)
        for each in (combined, real)
    )
    return pd.DataFrame(
        {
            "design": name, "sample": number, "plan": number % len(PLANS), "factor": factor,
            "term": [" / ".join(key) for key in truth.index],
            "real": 100.0 * (real_errors <= 1),
            "uninflated": 100.0 * (errors * factor**0.5 <= 1),
            "coverage": 100.0 * (errors <= 1),
            "width": (combined.se / real.se).reindex(truth.index),
        }
    ).reset_index(drop=True)  # fmt: skip


def summarize_designs(results):
    by_design = results.groupby("design", sort=False)

    def average_by(key):
        return results.groupby(["design", key]).coverage.mean().groupby("design")

    summary = by_design[["real", "uninflated", "coverage"]].mean()
    summary["standard error"] = average_by("sample").sem()
    summary["worst plan"], summary["worst term"] = (
        average_by("plan").min(),
        average_by("term").min(),
    )
    summary["samples"], summary["terms"] = by_design["sample"].nunique(), by_design.term.nunique()
    summary["median factor"] = by_design.factor.median()
    summary["median width ratio"] = by_design.width.median()
    return summary.round(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--samples", type=int, default=40, help="For each design.")
    parser.add_argument("--saved", type=Path, help="A directory from which a stopped run resumes.")
    arguments, results = parser.parse_args(), []
    with TemporaryDirectory() as scratch:
        for number, name in product(range(arguments.samples), arguments.designs):
            path = Path(arguments.saved or scratch) / f"{name} {number}.pickle"
            if not path.exists():
                simulate_sample(name, number).to_pickle(path)
            results.append(pd.read_pickle(path))
    summary = summarize_designs(pd.concat(results))
    print_table(summary)
    sys.exit(bool((summary.coverage < REQUIRED_COVERAGE).any()))


if __name__ == "__main__":
    main()
