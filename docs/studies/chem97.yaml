# Pupils in schools within education authorities: British A-level chemistry, 1997.
name: chem97
input:
  path: chem97.csv.gz
clusters:
  - id: lea
  - id: school
