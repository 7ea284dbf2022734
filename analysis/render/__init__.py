"""Drawing. Nothing here aggregates."""
