# NIST's excerpt of the 2019 American Community Survey (US Census Bureau), held to the consistency
# checks of NIST's SDNist report. The data file has blanks where NIST writes N.
name: national2019
input:
  path: national2019.csv.gz

columns:
  PUMA: {role: key}
  AGEP: {role: key, minimum: 0, maximum: 99}
  SEX: {role: key, type: category}
  INDP: {type: category}
  PINCP: {role: sensitive}
  PWGTP: {role: weight}

rules:
  # Age
  - if AGEP < 15 then DVET is missing and MSP is missing
  - if AGEP < 15 then PINCP is missing and PINCP_DECILE is missing
  - if AGEP < 15 then INDP is missing and INDP_CAT is missing
  - if AGEP < 15 then EDU < 12
  - if AGEP < 5 then DPHY is missing and DREM is missing and EDU < 5
  - if AGEP < 3 then EDU is missing
  - if AGEP > 15 then MSP is not missing and EDU is not missing
  - if AGEP > 15 then PINCP is not missing and PINCP_DECILE is not missing
  - if AGEP > 15 then DPHY is not missing and DREM is not missing
  # Work
  - (INDP is missing) == (INDP_CAT is missing)
  - if PINCP > 3000000 then POVPIP == 501 and PINCP_DECILE > 1
  # Housing
  - NOC < NPF
  - if HOUSING_TYPE in [2, 3] then NOC is missing and NPF is missing and OWN_RENT == 0
  - if HOUSING_TYPE == 1 then OWN_RENT != 0 and NOC is not missing
