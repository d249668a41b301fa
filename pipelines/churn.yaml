# Which customers will cancel within 30 days of a renewal notice. It fits `lastgood demo --example churn`.
source:
  # Each day brings a file of notices, and a file with only `notice_id` and `churned` for those of 30 days before.
  path: data/churn/
  time: sent_at
  key: notice_id
  delay: 30d
  # A notice is never edited after it is sent, so one that comes again with other values is a correction.
  changed_features: apply
checks:
  - {column: churned, allowed: ["yes", "no"]}
model:
  target: churned
  task: classification
  features: [plan, tenure_months, monthly_fee, logins_30d, tickets_90d, pays_by]
  # The team can call 20 customers a day.
  decision: {top: 20}
  reasons: 3
