"""Write, audit, publish: how the rows of deliveries reach the published table."""
