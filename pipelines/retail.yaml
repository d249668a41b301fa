# Daily sales of each item in each store, forecast four weeks ahead. It fits `lastgood demo --example retail`.
source:
  path: data/sales/
  time: date
  timezone: America/Chicago
  series: [store, item]
checks:
  - {column: units, min: 0}
  - {column: price, min: 0.01, not_null: true}
model:
  target: units
  # Prices are planned, and delivered ahead in rows with no `units`. The others never change within a series.
  features: [price, promotion, store, item, category]
  horizon: 28d
  quantiles: [0.1, 0.5, 0.9, 0.95]
  holidays: US
  totals: [store, all]
  # An order must last 14 days. That window's `final_q95`, which follows overrides, is enough 95 times in 100.
  windows: [14d, month]
outputs:
  - {path: out/orders.csv, what: windows}
