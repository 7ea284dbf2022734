"""The report's wording: the answer, then the five parts."""

from collections.abc import Iterator

from cacheprobe.analysis.render.attribution import attribution, no_probe_exists
from cacheprobe.analysis.render.blocks import Block, Chart, Fields, Heading, Paragraph, Table
from cacheprobe.analysis.render.decision import decision
from cacheprobe.analysis.render.words import (
    CAUSES,
    FIXES,
    count,
    counted,
    day,
    hit_rate,
    listed,
    percent,
    session,
    tokens,
    usd,
)
from cacheprobe.analysis.sections.breakdown import Breakdown
from cacheprobe.analysis.sections.findings import Findings
from cacheprobe.analysis.sections.overview import Overview
from cacheprobe.analysis.sections.tallies import ratio

_MOST_MODELS = 10
_MOST_SLICES = 40
IDLE = {
    "<5m": "under 5 min",
    "5-30m": "5 to 30 min",
    "30m-12h": "30 min to 12 h",
    ">12h": "12 h or more",
    "new": "new session",
}


def report_blocks(found: Findings) -> Iterator[Block]:
    if synthetic := found.overview.synthetic_sessions:
        made = count(synthetic, "session")
        yield Paragraph(f"Synthetic data: {made} made by 'cacheprobe demo'.", "warning")
    if found.overview.redacted_sessions:
        yield Paragraph("Redacted: names and ids are salted hashes.", "note")
    yield from (Paragraph(line, "answer") for line in _answer(found))
    yield Heading("1. Overview")
    yield from _overview(found.overview)
    if not found.overview.requests:
        return
    if found.overview.misses:
        yield Chart("waste_by_day")
    yield Heading("2. Hit-rate baseline")
    yield from _baseline(found)
    yield Chart("hit_rate_by_idle")
    yield Heading("3. Attribution")
    yield from attribution(found)
    yield Chart("timelines")
    yield Heading("4. Process-boundary drift")
    yield _drift(found)
    yield Heading("5. Decision")
    yield from decision(found)
    if found.breakdown:
        yield Heading(f"By {found.breakdown.by}")
        yield from _breakdown(found.breakdown)


def _answer(found: Findings) -> Iterator[str]:
    totals, what_if = found.overview, found.decision.what_if
    if not totals.requests:
        yield "No requests to report on: " + (
            "these logs show no token usage."
            if totals.sessions
            else "the filters leave no session. Try wider ones."
        )
        return
    bill = "" if totals.cost_usd is None else f" The bill is {usd(totals.cost_usd)}."
    gap = max(totals.unpriced_tokens, totals.unpriced_rebilled_tokens)
    unpriced = f" The dollars leave out {tokens(gap)} unpriced tokens." if gap and bill else ""
    bill += unpriced
    if not totals.misses:
        yield f"Nothing was paid twice in {count(totals.requests, 'request')}.{bill}"
        return
    twice = f"{tokens(totals.rebilled_tokens)} tokens in {count(totals.misses, 'miss', 'misses')}"
    name, cause = next(iter(found.attribution.causes.items()))
    if totals.wasted_usd is None:
        yield f"{twice} were paid twice, at an unknown price.{bill}"
    else:
        share = (
            f"{usd(totals.wasted_usd)} of {usd(totals.cost_usd)} ({percent(totals.wasted_share)})"
        )
        yield f"{share} was paid twice: {twice}.{unpriced}"
    if cause.wasted_usd and not totals.unpriced_rebilled_tokens:
        part = f"{usd(cause.wasted_usd)} ({percent(ratio(cause.wasted_usd, totals.wasted_usd))})"
    else:
        part = f"{tokens(cause.rebilled_tokens)} tokens"
    yield f"Largest part: {CAUSES[name].lower()}, {part}."
    if fixes := [FIXES[fix].lower() for fix in what_if.plan.fixes]:
        plan = "These fixes save" if len(fixes) > 1 else "This fix saves"
        yield f"{plan} {usd(what_if.plan.net_usd)} net: {'; '.join(fixes)}."
    elif totals.wasted_usd is not None:
        yield "No fix is shown to pay; part 5 says why."
    else:
        yield "Give --prices FILE to see dollars, and which fix pays."


def _overview(totals: Overview) -> Iterator[Block]:
    agents = counted(totals.agents) if len(totals.agents) > 1 else listed(list(totals.agents))
    first, last = totals.first_request_at, totals.last_request_at
    side = totals.side_cost_usd != 0
    facts = {
        "Sessions": f"{totals.sessions:,}, {totals.sessions_with_probe:,} with the probe",
        "Agents": agents,
        "Requests": f"{totals.requests:,} in {count(totals.turns, 'turn')}",
        "Dates": first and last and " to ".join(dict.fromkeys((day(first), day(last)))),
        "Tokens": (
            f"{tokens(totals.cache_read_tokens)} read, {tokens(totals.cache_write_tokens)} "
            f"written, {tokens(totals.input_tokens)} uncached, "
            f"{tokens(totals.output_tokens)} output"
        ),
        "Bill": usd(totals.cost_usd)
        + (f", and apart from it side calls: {usd(totals.side_cost_usd)}" if side else ""),
        "Paid twice": f"{usd(totals.wasted_usd)}, {tokens(totals.rebilled_tokens)} tokens",
        "Left out": (
            f"{count(totals.duplicate_requests, 'copied request')}, "
            f"{count(totals.malformed_lines, 'malformed line')}, "
            f"{count(totals.skipped_files, 'skipped file')}"
        ),
        "Probe errors": totals.error_entries and counted(totals.error_messages),
        "Prompt cache": (cache := totals.prompt_cache).lookups
        and (
            f"{count(cache.calls_saved, 'call')} saved in {count(cache.lookups, 'lookup')}: "
            f"{percent(cache.full_hits / cache.lookups)} full hits, "
            f"{percent(cache.prefix_hits / cache.lookups)} prefix hits"
        ),
    }
    yield Fields([(name, str(text)) for name, text in facts.items() if text])
    yield from (Paragraph(text, "warning") for text in _caveats(totals))
    if totals.cost_usd:
        yield Paragraph("On a subscription, these dollars are API-equivalent.", "note")


def _caveats(totals: Overview) -> Iterator[str]:
    if totals.requests_before_since:
        yield (
            f"--since keeps whole files, which here brings in "
            f"{count(totals.requests_before_since, 'older request')}. Use --from to leave them out."
        )
    if totals.unpriced_models:
        gaps = {"bill": totals.unpriced_tokens, "waste": totals.unpriced_rebilled_tokens}
        left_out = (f"{tokens(gap)} tokens of the {name}" for name, gap in gaps.items() if gap)
        yield (
            f"No full price is known for {listed(totals.unpriced_models)}, so the dollars leave "
            f"out {' and '.join(left_out)}. Give their input, output and cache_read prices with "
            "--prices FILE."
        )
    if totals.unpriced_side_tokens:
        yield f"{tokens(totals.unpriced_side_tokens)} tokens of side calls have no known price."
    if totals.models_without_caching:
        yield (
            f"No caching shows for {listed(totals.models_without_caching)}. It may be switched "
            "off, or not reported; repeated prompts there are not counted as waste."
        )
    if totals.sessions_with_two_probes:
        yield (
            f"Two probes ran in {count(totals.sessions_with_two_probes, 'session')}, which "
            "inflates the drift. Keep cacheprobe's and remove the other ('pi list' shows them)."
        )
    if totals.unmetered_requests:
        yield (
            f"No usage came with {count(totals.unmetered_requests, 'request')}, which no total "
            'includes. To stream Chat Completions, pass stream_options={"include_usage": True}.'
        )


def _baseline(found: Findings) -> Iterator[Block]:
    def row(name: str, number: int, hit: int, miss: int) -> tuple[str, ...]:
        return name, f"{number:,}", tokens(hit), tokens(miss), hit_rate(hit, miss)

    rates, figures = found.hit_rates, ("Hit", "Miss", "Hit rate")
    yield Table(
        ("Idle before the turn", "Turns", *figures),
        [row(IDLE[k], t.turns, t.hit_tokens, t.miss_tokens) for k, t in found.baseline.items()],
    )
    groups = [
        ("all", rates.all_requests),
        ("in a tool loop", rates.tool_loop),
        ("turns after a model switch", rates.after_model_switch),
        ("turns after a thinking switch", rates.after_thinking_switch),
        *list(rates.models.items())[:_MOST_MODELS],
    ]
    yield Table(
        ("Requests", "Count", *figures),
        [row(name, t.requests, t.hit_tokens, t.miss_tokens) for name, t in groups],
    )
    if (more := len(rates.models) - _MOST_MODELS) > 0:
        yield Paragraph(f"{count(more, 'more model')}: see --by model.", "note")


def _drift(found: Findings) -> Block:
    drift = found.drift
    if why := no_probe_exists(found):
        return Paragraph(
            f"Empty: {why}. A change on restart that the log itself shows is among the causes "
            "in part 3."
        )
    if not found.overview.sessions_with_probe:
        return Paragraph(
            "Empty: only the probe sees whether a restart changes the prefix (see part 3)."
        )
    if not drift.boundaries:
        return Paragraph("Empty: no session with the probe was resumed or reloaded.")
    moved = f" Parts that moved: {counted(drift.parts)}." if drift.drifted else ""
    return Paragraph(
        f"{drift.drifted:,} of {count(drift.boundaries, 'restart')} within a session drifted."
        f"{moved} Start reasons: {counted(drift.start_reasons)}."
    )


def _breakdown(breakdown: Breakdown) -> Iterator[Block]:
    by = breakdown.by
    shown = breakdown.rows if by == "day" else breakdown.rows[:_MOST_SLICES]
    yield Table(
        (by.capitalize(), "Requests", "Hit rate", "Bill", "Wasted", "Main cause"),
        [
            (
                session(row.key) if by == "session" else row.key or "(none)",
                f"{row.requests:,}",
                hit_rate(row.hit_tokens, row.miss_tokens),
                usd(row.cost_usd),
                usd(row.wasted_usd),
                row.top_cause or "-",
            )
            for row in shown
        ],
        (0, 5),
    )
    if more := len(breakdown.rows) - len(shown):
        yield Paragraph(f"{more:,} more with less waste: --format json has them all.", "note")
