"""The wheel holds the whole tree, and runs away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.needs import ROOT

PACKAGES = ("analysis", "probe", "prompt_cache")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built through the sdist, from a copy, so that no stale build folder can leak in."""
    folder = tmp_path_factory.mktemp("build")
    junk = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=junk)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    tree = {
        ("" if top == "cacheprobe" else "cacheprobe/") + path.relative_to(ROOT).as_posix()
        for top in ("cacheprobe", *PACKAGES)
        for path in (ROOT / top).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == tree


def test_the_demo_runs_from_the_wheel(wheel, tmp_path):
    def run(*command):
        return subprocess.run(
            command, check=True, capture_output=True, text=True, cwd=tmp_path
        ).stdout

    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel
    )
    # The dependencies are borrowed, since tests stay offline. The editable install is not.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import cacheprobe; print(cacheprobe.__file__)").startswith(str(site))
    assert "Verdict: GO" in run(tmp_path / "venv/bin/cacheprobe", "demo")
