"""From paths to facts: what each file shows, whatever the options."""
