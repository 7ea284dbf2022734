"""Run JavaScript against the extension."""

import json
import subprocess
from pathlib import Path

from tests.e2e.pi import scratch_environment
from tests.needs import program

HERE = Path(__file__).parent


def run(body, argument=None):
    """Run the body of an async function that has `Host` and `input`, and return its result."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ Host }} from "./host.mjs";
        const input = JSON.parse(readFileSync(0, "utf8"));
        console.log(JSON.stringify(await (async () => {{ {body} }})()));
    """
    done = subprocess.run(
        [program("node"), "--input-type=module", "--eval", script],
        input=json.dumps(argument).encode(),
        capture_output=True,
        cwd=HERE,
        env=scratch_environment(HERE / "no-home"),
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)
