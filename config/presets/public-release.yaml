# For files that anyone may download. docs/benchmarks.md shows what these limits stop on real data.
# After a change to any preset, run: python docs/make_reference.py
# A check's metric is its name unless it says otherwise.

# Utility
one_way:
  limit: 0.05
  source: Ours. Half the error allowed in a two-way table.
two_way:
  limit: 0.1
  source: Ours, after the 10% error that the synthesis literature gives as an example.
two_way_mean:
  limit: 0.05
  source: Ours. The typical table must be twice as close as the worst.
detection_auc:
  limit: 0.7
  source: Ours. Donor CART scores under 0.6, and shuffled columns over 0.9.
rule_violations:
  limit: 0
  source: The study's rules hold in every row.
structural_validity:
  limit: 0.99
  source: Ours. A fresh sample has a few labels or hours that the input lacks.
pooled_cells:
  limit: 0.25
  blocking: false
  source: Ours. Advisory, since Step 1 refuses a large loss that the study has not accepted.
rank_correlation:
  limit: 0.15
  blocking: false
  source: Ours. Advisory, since a pair may share few rows.
missing_patterns:
  limit: 0.15
  blocking: false
  source: Ours. Advisory, since a wide table has a pattern for almost every row.

# Risk of a fully synthetic file
copied_rows:
  limit: 0.03
  source: Ours. The least that a coarse table of a few thousand rows can show it meets.
copied_outliers:
  metric: copied_rows
  subgroup: outliers
  limit: 0.05
  source: Ours. Copying the 1% most unusual rows, or 10% of all rows, exceeds it.
proven_copying:
  limit: 3
  source: Ours. A fresh sample stays under 1. A few dozen planted rows exceed it only if they are isolated.
copied_records:
  limit: 0
  source: Ours. No real record may be published. Ten among 20,000 fresh rows are usually detected.
copied_columns:
  limit: 0.02
  source: Ours. Real quasi-identifiers with a real sensitive column exceed it severalfold.
membership_distance:
  limit: 0.2
  source: Ours. An attacker's advantage of 0.2 picks the member from a pair 6 times in 10; donor CART does better.
membership_tables:
  limit: 0.2
  source: Ours. The same attacker's advantage as for membership inference by distance.
membership_reconstruction:
  limit: 0.2
  source: Ours. The same attacker's advantage, for the strongest attack.
membership_tpr:
  limit: 0.08
  source: Ours. A file with 10% real rows exceeds it.
membership_outliers:
  metric: membership_distance
  subgroup: outliers
  limit: 0.35
  source: Ours. The overall limit, plus the sampling error of a few hundred held-out rows.
membership_small_groups:
  metric: membership_distance
  subgroup: small_groups
  limit: 0.35
  source: Ours. The overall limit, plus the sampling error of a few hundred held-out rows.
disco:
  limit: 0.1
  source: Ours. Certain and correct attribute disclosure for at most one more member in ten.

# Risk of any file
identifying_values:
  limit: 0
  source: The threshold rule. At least five people must hold each published value.
copied_isolated_rows:
  limit: 0.003
  source: Ours. The least that 1,000 training rows with no such copy can show they meet.
copied_values:
  limit: 0.2
  source: Ours. Unprotected donors release about 0.6 of the values that one person holds.
near_copies:
  limit: 0.03
  source: Ours. The same as for copied rows.
near_copied_outliers:
  metric: near_copies
  subgroup: outliers
  limit: 0.05
  source: Ours. The same as for copied outliers.
attribute_inference:
  limit: 0.15
  source: Ours. It applies to the worst column. A copy of the file scores 0.5 or more.
attribute_reconstruction:
  limit: 0.15
  source: Ours. The same gain in accuracy as for attribute inference.

# Risk of a partial synthesis
singled_out:
  limit: 0.01
  source: Ours. One person in a hundred.
true_match_rate:
  limit: 0.05
  source: Ours. Chance matches alone reach about 0.02.
expected_match_rate:
  limit: 0.2
  source: The threshold rule. On average a person matches five rows or more.

# Risk under differential privacy, where it replaces the attacks
epsilon:
  limit: 10
  source: Ours. Far above it, the guarantee excludes no attack that the other checks would.

# Households and panels
unit_sizes: {limit: 0.05, source: &as_rows Ours. The same as for rows.}
unit_composition: {limit: 0.1, source: *as_rows}
within_unit_tables: {limit: 0.1, source: *as_rows}
within_unit_correlation: {limit: 0.15, blocking: false, source: *as_rows}
broken_units: {limit: 0, source: The study's rules hold in every unit.}
copied_units: {limit: 0.03, source: *as_rows}
copied_unit_records: {limit: 0, source: *as_rows}
near_copied_units: {limit: 0.03, source: *as_rows}
membership_units: {limit: 0.2, source: *as_rows}
lag_correlation:
  limit: 0.1
  blocking: false
  source: Ours. Advisory, since few people may have records far apart.
copied_histories: {limit: 0, source: &no_copies Ours. No real unit may be published.}

# Levels above the person
intraclass_correlation:
  limit: 0.1
  source: &fresh_clusters Ours. A fresh sample of clusters scores 0.
cluster_sizes: {limit: 0.1, source: *fresh_clusters}
broken_clusters: {limit: 0, source: *fresh_clusters}
copied_clusters: {limit: 0, source: *no_copies}

# Related tables. Each table, and each person's rows together, also meet the limits above.
key_errors: {limit: 0, source: Every key is unique and has its parent.}
related_rule_violations: {limit: 0, source: The study's rules hold across tables.}
children_per_parent: {limit: 0.05, source: &fresh_parents Ours. The same as within a table. Fresh samples meet it.}
related_two_way: {limit: 0.1, source: *fresh_parents}
related_correlation: {limit: 0.15, blocking: false, source: *fresh_parents}
parent_detection_auc: {limit: 0.7, source: *fresh_parents}
parent_detection_accuracy:
  limit: 0.55
  blocking: false
  source: Ours. Advisory. A fresh sample scores 0.5.
copied_persons: {limit: 0, source: *no_copies}
