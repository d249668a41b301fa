"""The store: published rows, forecasts, scores, incidents and the ledger, in SQLite or Postgres."""
