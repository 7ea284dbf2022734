"""Register the extension with pi, through pi's own package commands."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

EXTENSION = Path(__file__).with_name("extension.js")

_MANIFEST = {"name": "cacheprobe", "type": "module", "pi": {"extensions": [f"./{EXTENSION.name}"]}}

# `pi list` prints a package's source, and below it the folder that holds it.
_PACKAGE = re.compile(r"^  (\S.*)$(?:\n    (\S.*)$)?", re.MULTILINE)


class InstallError(Exception):
    """What went wrong, in words for the user."""


def install() -> Path:
    """Copy the extension to a folder that outlives this environment, and make pi load it last."""
    folder = _folder()
    registered = folder in _packages()
    folder.mkdir(parents=True, exist_ok=True)
    _replace(folder / EXTENSION.name, EXTENSION.read_bytes())
    _replace(folder / "package.json", json.dumps(_MANIFEST).encode())
    if registered:
        _pi("remove", str(folder))  # `pi install` leaves a known package where it is.
    _pi("install", str(folder))
    if problem := check():
        raise InstallError(f"pi did not take the probe: {problem}")
    return folder


def uninstall() -> bool:
    """Undo `install`, and say whether there was anything to undo."""
    folder = _folder()
    registered, copied = folder in _packages(), folder.exists()
    if registered:
        _pi("remove", str(folder))
    if copied:
        shutil.rmtree(folder)
    return registered or copied


def check() -> str | None:
    """Say what keeps the probe from seeing every request, if anything does."""
    folder, packages = _folder(), _packages()
    copy = folder / EXTENSION.name
    if folder not in packages or not copy.is_file():
        return "the probe is not installed"
    if copy.read_bytes() != EXTENSION.read_bytes():
        return "the installed probe is from another version of cacheprobe"
    if later := packages[packages.index(folder) + 1 :]:
        return f"the probe cannot see changes made by {', '.join(map(str, later))}, loaded after it"
    return None


def _folder() -> Path:
    return (platformdirs.user_data_path("cacheprobe", appauthor=False) / "pi").resolve()


def _packages() -> list[Path | str]:
    """Return the user's packages in load order: each one's folder, or its source if it has none."""
    listing = _pi("list", "--no-approve")
    return [Path(path).resolve() if path else source for source, path in _PACKAGE.findall(listing)]


def _pi(*arguments: str) -> str:
    program = shutil.which("pi")
    if program is None:
        raise InstallError(
            "pi is not on PATH; install it with `npm install -g @earendil-works/pi-coding-agent`"
        )
    done = subprocess.run(
        [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    # With settings that it cannot read, pi warns, saves nothing and still reports success.
    unreadable = re.search(r"Warning \(.*global settings\).*", done.stderr)
    if done.returncode or unreadable:
        reason = unreadable[0] if unreadable else (done.stderr or done.stdout).strip()
        raise InstallError(f"`pi {arguments[0]}` failed: {reason}")
    return re.sub(r"\x1b\[[0-9;]*m", "", done.stdout)  # FORCE_COLOR colours even a pipe.


def _replace(path: Path, content: bytes) -> None:
    with TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(content)
        draft.replace(path)
