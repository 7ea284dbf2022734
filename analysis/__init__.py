"""Session logs in, report out: a Polars pipeline."""
