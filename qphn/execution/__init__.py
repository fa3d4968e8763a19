"""The interface between models and backends: compile a circuit once, then execute batches of angles."""
