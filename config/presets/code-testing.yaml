# For files on which to write code. Only the margins and the edit constraints must hold.
# These checks override those of public-release, whose limits on risk all stay.

one_way:
  limit: 0.1
  source: Ours. Enough for every common value to occur about as often as it should.
two_way: {blocking: false}
two_way_mean: {blocking: false}
detection_auc: {blocking: false}
unit_composition: {blocking: false}
within_unit_tables: {blocking: false}
intraclass_correlation: {blocking: false}
related_two_way: {blocking: false}
parent_detection_auc: {blocking: false}
