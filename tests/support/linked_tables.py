"""Generated related tables, each set with its `tables` section of a study."""

import numpy as np
import pandas as pd

from synthwright.core.candidate import Candidate
from synthwright.core.dataset import Dataset
from synthwright.core.seed import Seed
from synthwright.gold.related import build_gold_dataset
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.linked.synthesizer import LinkedSynthesizer

Frames = dict[str, pd.DataFrame]
ORIGIN = pd.Timestamp("2015-01-01")


def refer_to(parent: str, columns: str | list[str], **settings) -> dict:
    """A foreign key of a study."""
    return {"columns": columns, "references": parent, **settings}


def synthesize_tables(
    frames: Frames, tables: dict, seed: int = 0, **plan
) -> tuple[Dataset, Candidate[Dataset]]:
    """Return the gold-standard dataset of `frames`, and a candidate drawn with `plan`."""
    study = Study.model_validate({"tables": tables, "synthesis": plan})
    real = build_gold_dataset(study, frames).table
    fitted = LinkedSynthesizer(SynthesisOptions(study, study.synthesis)).fit(real, Seed(seed))
    return real, fitted.sample(study.synthesis.rows or len(real), Seed(seed))


def generate_clinic(patient_count: int, visits_per_patient: float = 4) -> tuple[Frames, dict]:
    """Patients with diagnoses and visits, and the visits' doctors and tests.

    Diabetes raises the test values, and so does a trait of the patient that no column holds.
    Children see paediatricians. Visits lie between registration and death.
    """
    rng = np.random.default_rng(0)
    age, frailty = rng.integers(1, 90, patient_count), rng.normal(size=patient_count)
    start = rng.integers(0, 1500, patient_count)
    has_died = rng.random(patient_count) < age / 250
    end = np.where(has_died, start + rng.integers(30, 1500, patient_count), 3000)
    patients = pd.DataFrame(
        {
            "patient_id": [f"P{index:06d}" for index in range(patient_count)],
            "sex": rng.choice(["F", "M"], patient_count),
            "age": age,
            "registered": ORIGIN + pd.to_timedelta(start, "D"),
            "died": (ORIGIN + pd.to_timedelta(end, "D")).where(has_died),
        }
    )
    codes = pd.DataFrame({"code": ["E11", "C61", *(f"K{index:02d}" for index in range(40))]})
    codes["chapter"] = codes["code"].str[0]
    rates = np.column_stack(
        [
            age / 150,
            (patients["sex"] == "M") * 0.2,
            np.outer(np.exp(frailty / 2), 0.25 / np.arange(1, 41) ** 1.2),
        ]
    )
    has_code = rng.random(rates.shape) < rates
    patient_rows, code_rows = np.nonzero(has_code)
    diagnoses = pd.DataFrame(
        {
            "patient_id": patients["patient_id"].to_numpy()[patient_rows],
            "code": codes["code"].to_numpy()[code_rows],
            "severity": rng.integers(1, 4, len(code_rows)) + (code_rows < 2),
        }
    )
    doctor_count = max(patient_count // 15, 40)
    doctors = pd.DataFrame(
        {
            "doctor_id": np.arange(doctor_count) + 100,
            "speciality": np.where(np.arange(doctor_count) % 4 == 0, "paediatrics", "general"),
        }
    )
    rates = visits_per_patient * np.exp(frailty / 2 - 0.125) * (0.6 + has_code[:, 0])
    rows = np.repeat(np.arange(patient_count), rng.poisson(rates))
    days = rng.integers(start[rows], end[rows] + 1)
    popularity = rng.gamma(2, size=doctor_count)

    def choose_doctors(ages):
        choices = [
            rng.choice(pool, len(ages), p=popularity[pool] / popularity[pool].sum())
            for _, pool in sorted(doctors.groupby("speciality").indices.items())
        ]
        return np.where(ages < 18, choices[1], choices[0]) + 100

    is_usual_doctor = rng.random(len(rows)) < 0.7
    visits = pd.DataFrame(
        {
            "visit_id": np.arange(len(rows)) + 1,
            "patient_id": patients["patient_id"].to_numpy()[rows],
            "doctor_id": np.where(
                is_usual_doctor, choose_doctors(age)[rows], choose_doctors(age[rows])
            ),
            "date": ORIGIN + pd.to_timedelta(days, "D"),
        }
    )
    visit_rows = np.repeat(np.arange(len(rows)), rng.poisson(0.8, len(rows)))
    level = (5.5 + 2 * has_code[:, 0] + 0.6 * rng.normal(size=patient_count))[rows[visit_rows]]
    tests = pd.DataFrame(
        {
            "test_id": np.arange(len(visit_rows)) + 1,
            "visit_id": visit_rows + 1,
            "value": (level + 0.4 * rng.normal(size=len(visit_rows))).round(1),
            "reported": ORIGIN
            + pd.to_timedelta(days[visit_rows] + rng.integers(0, 8, len(visit_rows)), "D"),
        }
    )
    tables = {
        "codes": {"public": True, "primary_key": "code"},
        "doctors": {"primary_key": "doctor_id"},
        "patients": {"primary_key": "patient_id", "privacy_unit": True},
        "diagnoses": {
            "primary_key": ["patient_id", "code"],
            "foreign_keys": [refer_to("patients", "patient_id"), refer_to("codes", "code")],
        },
        "visits": {
            "primary_key": "visit_id",
            "time": "date",
            "foreign_keys": [refer_to("patients", "patient_id"), refer_to("doctors", "doctor_id")],
        },
        "tests": {"primary_key": "test_id", "foreign_keys": [refer_to("visits", "visit_id")]},
    }
    frames = (codes, doctors, patients, diagnoses, visits, tests)
    return dict(zip(tables, frames, strict=True)), tables


def generate_orders(order_count: int) -> tuple[Frames, dict]:
    """Orders whose `total` and `line_count` summarize their lines, whose shares sum to 100."""
    rng = np.random.default_rng(0)
    counts, is_business = rng.integers(1, 6, order_count), rng.random(order_count) < 0.3
    rows = np.repeat(np.arange(order_count), counts)
    lines = pd.DataFrame(
        {
            "order_id": rows + 1,
            "line": pd.Series(rows).groupby(rows).cumcount() + 1,
            "price": (rng.lognormal(2, 0.5, len(rows)) * (1 + is_business[rows])).round(2),
            "share": np.concatenate([rng.multinomial(100, [1 / n] * n) for n in counts]),
        }
    )
    total = lines.groupby("order_id")["price"].sum().round(2).to_numpy()
    orders = pd.DataFrame(
        {
            "order_id": np.arange(order_count) + 1,
            "customer": np.where(is_business, "business", "private"),
            "line_count": counts,
            "total": total,
            "paid": (total * rng.uniform(0.5, 1, order_count)).round(2),
        }
    )
    tables = {
        "orders": {"primary_key": "order_id"},
        "lines": {
            "primary_key": ["order_id", "line"],
            "foreign_keys": [refer_to("orders", "order_id")],
        },
    }
    return {"orders": orders, "lines": lines}, tables


def generate_courses(student_count: int) -> tuple[Frames, dict]:
    """Students with no table, their enrolments and one-to-one fees, and marks until they leave."""
    rng = np.random.default_rng(0)
    courses = pd.DataFrame({"module": list("AABB"), "year": [2020, 2021] * 2})
    exams = courses.merge(pd.DataFrame({"week": [4, 8, 12, 16, 20]}), how="cross")
    exams.insert(0, "exam_id", np.arange(len(exams)) + 500)
    students = pd.DataFrame(
        {
            "student_id": np.arange(student_count) + 1000,
            "region": rng.choice(["north", "south", "west"], student_count),
            "ability": rng.normal(size=student_count),
        }
    )
    enrolments = students.merge(courses, how="cross").sample(frac=0.4, random_state=0)
    passes = enrolments["ability"] + 0.5 * rng.normal(size=len(enrolments)) > -0.3
    enrolments["result"] = np.where(passes, "pass", "fail")
    enrolments["last_week"] = np.where(passes, 20, rng.integers(0, 24, len(enrolments)))
    marks = enrolments.merge(exams).query("week <= last_week").sample(frac=0.93, random_state=0)
    marks["score"] = (60 + 12 * marks["ability"] + 6 * rng.normal(size=len(marks))).round()
    key = ["module", "year", "student_id"]
    fees = enrolments[key].assign(fee=np.where(enrolments["module"] == "A", 900, 1200))
    tables = {
        "courses": {"public": True, "primary_key": ["module", "year"]},
        "exams": {
            "public": True,
            "primary_key": "exam_id",
            "foreign_keys": [refer_to("courses", ["module", "year"])],
        },
        "students": {"implicit": True, "primary_key": "student_id"},
        "enrolments": {
            "primary_key": key,
            "foreign_keys": [refer_to("students", "student_id"), refer_to("courses", key[:2])],
        },
        "fees": {"primary_key": key, "foreign_keys": [refer_to("enrolments", key)]},
        "marks": {
            "primary_key": ["exam_id", "student_id"],
            "foreign_keys": [
                refer_to("exams", "exam_id"),
                refer_to("enrolments", ["exams.module", "exams.year", "student_id"]),
            ],
        },
    }
    frames = {
        "courses": courses,
        "exams": exams,
        "enrolments": enrolments[[*key, "region", "result"]],
        "fees": fees,
        "marks": marks[["exam_id", "student_id", "score"]],
    }
    return frames, tables
