# A weighted sample with long-tailed amounts: the 2015 Consumer Expenditure Survey (US Bureau of
# Labor Statistics).
name: ce2015
input:
  path: ce2015.csv.gz
columns:
  FINLWT21: {role: weight}
  PSU: {role: identifier}
  CID: {role: identifier}
