"""The `install` command."""

from typing import Annotated

import typer


def install(
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 unless the probe is current and loads last.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Remove the probe from pi.")
    ] = False,
    print_path: Annotated[
        bool, typer.Option("--print-path", help="Print the extension's path, and install nothing.")
    ] = False,
) -> None:
    """Add the probe to pi, last in load order. Run it again after installing other packages.

    Example: cacheprobe install

    For one run only: pi --extension "$(cacheprobe install --print-path)"
    """
    from cacheprobe.probe import installer

    try:
        if check + uninstall + print_path > 1:
            raise installer.InstallError("choose one of --check, --uninstall and --print-path")
        if print_path:
            typer.echo(installer.EXTENSION)
        elif uninstall:
            removed = installer.uninstall()
            typer.echo("Removed the probe." if removed else "The probe was not installed.")
        elif not check:
            typer.echo(f"Installed the probe in {installer.install()}. Restart pi to load it.")
        elif problem := installer.check():
            typer.echo(f"Run `cacheprobe install`: {problem}.")
            raise typer.Exit(1)
        else:
            typer.echo("The probe is installed, current and loaded last.")
    except (installer.InstallError, OSError) as error:
        typer.echo(f"cacheprobe: {error}", err=True)
        raise typer.Exit(2) from None
