from pathlib import Path
from typing import Annotated

import typer

from cacheprobe.cli import console, options


def export(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write. An export there is merged with.")
    ],
    paths: options.Paths = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose logs these are, for 'report --by label'."),
    ] = None,
    since: options.Since = None,
    start: options.From = None,
    end: options.To = None,
    exclude: options.Exclude = None,
    agent: options.Agent = None,
    project: options.Project = None,
    model: options.Model = None,
    prices: options.Prices = None,
    ttl: options.Ttl = None,
    no_index: options.NoIndex = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Write requests, turns, sessions and probes as Parquet. They hold no prompt text.

    Example: cacheprobe export ~/.pi/agent/sessions --out usage --label laptop
    """
    import cacheprobe

    data = console.load(
        paths,
        since=since,
        start=start,
        end=end,
        exclude=exclude,
        agent=agent,
        project=project,
        model=model,
        prices=prices,
        ttl=ttl,
        index=not no_index,
        scheduler=scheduler,
    )
    held = cacheprobe.export(data, out, label=label)
    console.tell(
        f"{out} holds {held.requests.height:,} requests of {held.sessions.height:,} sessions"
    )
