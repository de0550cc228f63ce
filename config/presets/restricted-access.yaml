# For named users under contract. They get closer data, and accept the duty not to attack it.
# These checks override those of public-release; the others stay.

one_way:
  limit: 0.03
  source: &closer Ours. Tighter than for the public, since these users draw conclusions.
two_way_mean: {limit: 0.03, source: *closer}
detection_auc: {limit: 0.65, source: *closer}
parent_detection_auc: {limit: 0.65, source: *closer}

membership_distance:
  limit: 0.35
  source: &donors Ours. Admits donor CART, which a contract must then protect.
membership_tables: {limit: 0.35, source: *donors}
membership_reconstruction: {limit: 0.35, source: *donors}
membership_tpr: {limit: 0.15, source: *donors}
membership_outliers: {limit: 0.55, source: *donors}
membership_small_groups: {limit: 0.55, source: *donors}
near_copies: {limit: 0.06, source: *donors}
near_copied_outliers: {limit: 0.1, source: *donors}
copied_isolated_rows: {limit: 0.008, source: *donors}
proven_copying: {blocking: false, source: *donors}
copied_records: {blocking: false, source: *donors}
copied_unit_records: {blocking: false, source: *donors}
near_copied_units: {limit: 0.06, source: *donors}
membership_units: {limit: 0.35, source: *donors}
attribute_inference: {limit: 0.25, source: *donors}
attribute_reconstruction: {limit: 0.25, source: *donors}
disco: {limit: 0.15, source: *donors}
singled_out: {limit: 0.05, source: Ours. One person in twenty.}
true_match_rate: {limit: 0.1, source: Ours. Twice the public limit.}
