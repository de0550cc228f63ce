"""Adds what is generated rather than modelled: replicate weights and composite ids' numbers."""

from dataclasses import replace

from synthwright.core.candidate import Candidate
from synthwright.core.grouping import concat_columns, replace_numbers
from synthwright.core.sample_design import NO_DESIGN, SampleDesign
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.schemas.study import Study
from synthwright.synthesis.replicate_weights import generate_replicates


def add_design_columns(
    candidate: Candidate, training: Table, design: SampleDesign, study: Study, seed: Seed
) -> Candidate:
    """Complete each implicate of `candidate`, whose weights are final, according to `design`."""
    if design == NO_DESIGN:
        return candidate
    serial_names = [name for name in study.unit_columns if name not in training.names]
    ranks = {name: rank for rank, name in enumerate(design.column_order)}
    implicates = []
    for index, table in enumerate(candidate.implicates):
        for name in serial_names if design.id_offset else ():
            table = replace_numbers(table, name, table.get_numbers(name) + design.id_offset)
        rng = seed.create_rng("replicates", index)
        replicates = [generate_replicates(table, summary, rng) for summary in design.replicates]
        table = concat_columns([table, *replicates])
        implicates.append(table.select(sorted(table.names, key=lambda name: ranks.get(name, -1))))
    sets = tuple(summary.replicate_set for summary in design.replicates)
    provenance = replace(candidate.provenance, replicate_sets=sets)
    return replace(candidate, implicates=tuple(implicates), provenance=provenance)
