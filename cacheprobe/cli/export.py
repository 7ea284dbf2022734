from pathlib import Path
from typing import Annotated, Any

import typer

from cacheprobe.cli import console, options


@options.with_reading
def export(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write. An export there is merged with.")
    ],
    paths: options.Paths = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose logs these are, for 'report --by label'."),
    ] = None,
    **reading: Any,
) -> None:
    """Write requests, turns, sessions and probes as Parquet. They hold no prompt text.

    Example: cacheprobe export ~/.pi/agent/sessions --out usage --label laptop
    """
    import cacheprobe

    data = console.load(paths, **reading)
    held = cacheprobe.export(data, out, label=label)
    console.tell(
        f"{out} holds {held.requests.height:,} requests of {held.sessions.height:,} sessions"
    )
