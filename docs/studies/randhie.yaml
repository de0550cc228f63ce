# The same people for up to five years: the RAND Health Insurance Experiment.
name: randhie
input:
  path: randhie.csv.gz
panel:
  id: zper
  time: year
  constant: [female, black, site, plan, educdec]
