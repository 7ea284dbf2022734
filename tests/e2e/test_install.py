"""`cacheprobe install`, with the real pi in a scratch home."""

import json
import subprocess
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from cacheprobe.cli.install import install
from tests.e2e import logs
from tests.e2e.pi import scratch_environment
from tests.needs import program


@pytest.fixture
def home(pi, monkeypatch):
    for name in ("PI_CODING_AGENT_DIR", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in scratch_environment(pi.project.parent).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(pi.project)
    return pi.project.parent


@pytest.fixture
def settings(home):
    return home / ".pi/agent/settings.json"


def run(*options):
    app = typer.Typer()
    app.command()(install)
    return CliRunner().invoke(app, options, catch_exceptions=False)


def test_install_loads_last_again_after_another_package_and_uninstalls(pi, home, settings):
    def loads_last():
        pi.settings = json.loads(settings.read_text())
        with pi.run(probe=False) as chat:
            chat.say("hi")
        return logs.events(pi.sessions, "start")[-1]["last"]

    settings.write_text('{"theme": "light"}')
    assert run().exit_code == 0

    other = pi.extension("")
    subprocess.run([program("pi"), "install", other], check=True, capture_output=True)
    checked = run("--check")
    assert (checked.exit_code, other.name in checked.stdout) == (1, True)
    assert loads_last() is False

    assert run().exit_code == 0
    assert run("--check").exit_code == 0
    assert loads_last() is True

    (copy,) = home.rglob("cacheprobe/pi/extension.js")
    copy.write_text("// An older probe.")
    assert "another version" in run("--check").stdout

    assert run("--uninstall").stdout == "Removed the probe.\n"
    assert not copy.parent.exists()
    assert json.loads(settings.read_text()) == {
        "theme": "light",
        "packages": [f"../../{other.name}"],
    }


def test_without_the_probe_check_fails_and_uninstall_says_so(home):
    checked, removed = run("--check"), run("--uninstall")
    assert (checked.exit_code, "not installed" in checked.stdout) == (1, True)
    assert (removed.exit_code, removed.stdout) == (0, "The probe was not installed.\n")


def test_unreadable_settings_are_reported_and_kept(settings):
    settings.write_text("{oops")
    result = run()
    assert (result.exit_code, "settings" in result.stderr) == (2, True)
    assert settings.read_text() == "{oops"


def test_without_pi_only_print_path_works(home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    result = run()
    assert (result.exit_code, "pi is not on PATH" in result.stderr) == (2, True)
    assert "export default" in Path(run("--print-path").stdout.strip()).read_text("utf-8")
    assert list(home.rglob("extension.js")) == []


def test_options_exclude_each_other(home):
    assert run("--check", "--uninstall").exit_code == 2
