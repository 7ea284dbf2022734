import os
from typing import Annotated

import typer

from cacheprobe.cli import console, options


def explain(
    session: Annotated[
        str, typer.Argument(help="A log's path, a session id or its start, or 'last'.")
    ],
    paths: options.Paths = None,
    format: options.Format = None,
    output: options.Output = None,
    agent: options.Agent = None,
    prices: options.Prices = None,
    ttl: options.Ttl = None,
    no_index: options.NoIndex = False,
    redact: options.Redact = False,
) -> None:
    """Show one session's timeline, and the evidence for each miss.

    Example: cacheprobe explain last
    """
    import cacheprobe

    names_path = os.path.lexists(session) or ".jsonl" in session or "://" in session
    if names_path and session != "last" and not paths:
        paths, session = [session], "last"
    data = console.load(
        paths, agent=agent, prices=prices, ttl=ttl, no_index=no_index, redact=redact
    )
    console.show(cacheprobe.explain(data, session), format, output)
