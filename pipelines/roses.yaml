# Classification with no time column: which of three cultivars is this rose? Sizes are in centimetres.
source:
  path: data/roses
  key: rose_id
  schedule: "@daily"

checks:
  # These halt a delivery.
  - {column: [petal_length, petal_width, leaf_length], min: 0.1, max: 30}
  - {column: stem_length, min: 1, max: 300}
  - {column: cultivar, allowed: [damask, tea, floribunda]}
  - {min_rows: 501}
  # These publish it, and tell someone.
  - {column: [petal_length, petal_width], min: 1, max: 8, on_failure: warn}
  - {column: leaf_length, min: 2, max: 12, on_failure: warn}
  - {column: stem_length, min: 10, max: 100, on_failure: warn}
  - {column: blooming_month, allowed: [April, May, June, July, August, September], on_failure: warn}
  - {min_rows: 801, on_failure: warn}
  - {min_rows: 20, where: cultivar = 'tea', on_failure: warn}

model:
  task: classification
  target: cultivar             # rows without one are given a class
  features: [petal_length, petal_width, stem_length, leaf_length, blooming_month]
  recipe: plain                # the estimator as it is, judged on F1
  estimator: sklearn.ensemble.RandomForestClassifier
  params: {min_samples_leaf: 3, random_state: 0}
  schedule: ingest             # retrain whenever rows are published
