"""From facts to the ledger: each request's cause and price."""
