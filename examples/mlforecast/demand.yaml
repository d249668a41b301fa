source:
  path: data/rides.csv
  time: time
model:
  target: cnt
  recipe: lags.py:Lags
  params: {target: cnt}
  holdout_days: 14
