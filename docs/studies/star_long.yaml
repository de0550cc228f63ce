# Pupils over four years, in classes within schools: Tennessee's Project STAR.
name: star_long
input:
  path: star_long.csv.gz
panel:
  id: id
  time: yrs
clusters:
  - {id: sch, constant: [schtype]}
  - {id: tch, constant: [gr, cltype]}
