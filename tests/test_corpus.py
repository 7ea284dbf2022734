"""Recorded and real logs, where the shared corpus lies beside the checkout."""

import json
import logging
from pathlib import Path

import pytest

import cacheprobe
from tests.needs import CORPUS, needs_corpus

CASES = sorted(CORPUS.glob("*/*/expected.json"))
pytestmark = needs_corpus


def flat(value, path=""):
    if not isinstance(value, dict) or path.endswith(("parts", "start_reasons")):
        return {path: value}
    return {p: v for key, inner in value.items() for p, v in flat(inner, f"{path}.{key}").items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.parent.name)
def test_report_and_causes(case, caplog):
    expected = json.loads(case.read_text())
    with caplog.at_level(logging.WARNING):
        data = cacheprobe.load(case.parent, index=False)
    found = flat(cacheprobe.report(data).to_dict())
    wanted = flat(expected["report"]) | flat(expected.get("waste", {}), ".overview")
    for key, value in wanted.items():
        assert found[key] == (pytest.approx(value, 1e-3) if type(value) is float else value), key
    assert all(name in caplog.text for name in expected.get("warns_about", ()))

    columns = ("file", "line", "rebilled_tokens", "cause")
    for file, line, tokens, cause in data.requests.select(columns).iter_rows():
        rebilled, *accepted = expected["causes"].get(f"{Path(file).name}:{line}", [0, "none"])
        assert (tokens, cause in accepted) == (rebilled, True), (line, cause)


def test_the_large_session_matches_pis_own_accounting():
    data = cacheprobe.load(CORPUS / "real/pi-large-session", index=False)
    totals = cacheprobe.report(data).to_dict()["overview"]
    assert (totals["misses"], round(totals["wasted_usd"], 2)) == (37, 14.21)
