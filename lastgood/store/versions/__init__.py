"""Model versions: their records, their evidence, and the ledger of what served."""
