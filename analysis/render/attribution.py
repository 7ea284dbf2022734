"""The wording of part 3."""

from collections.abc import Iterator

from cacheprobe.analysis.render.blocks import Block, Items, Paragraph, Table
from cacheprobe.analysis.render.words import (
    CAUSES,
    count,
    counted,
    day,
    duration,
    hit_rate,
    listed,
    percent,
    session,
    tokens,
    usd,
)
from cacheprobe.analysis.sections.findings import Findings
from cacheprobe.analysis.sections.leads import Leads, MissRate
from cacheprobe.analysis.sections.tallies import ratio
from cacheprobe.analysis.sources import SOURCES, without_probe

_SURVIVED = {
    "nothing": "nothing survived in {} (a change in the tools or system prompt, or eviction)",
    "system_and_tools": "about the system prompt and tools survived in {} (look early in the "
    "history, or at request settings)",
    "part_of_history": "part of the history survived in {} (look for a rewritten message)",
}
_MORE_OFTEN = {
    "turn_first": "That points to something that changes on each user turn.",
    "tool_loop": "That points to something that changes while tools run.",
    None: "These logs show no clear difference.",
}


def attribution(found: Findings) -> Iterator[Block]:
    yield from _matrix(found)
    yield from _ledger(found)
    if found.attribution.leads:
        yield from _leads(found.attribution.leads)


def no_probe_exists(found: Findings) -> str | None:
    """Say so where no agent in the report can have a probe, so that nobody looks for one."""
    agents = list(found.overview.agents)
    if found.overview.sessions_with_probe or without_probe(agents) != agents:
        return None
    return f"there is no probe for {listed(agents)}"


def _matrix(found: Findings) -> Iterator[Block]:
    matrix, totals = found.attribution, found.overview
    if not totals.sessions_with_probe:
        why = no_probe_exists(found) or "no session has the probe"
        how = (SOURCES[agent].probe for agent in totals.agents if agent in SOURCES)
        sentences = (
            f"The matrix of changed and unchanged prefixes is empty: {why}.",
            *filter(None, how),
            "The causes below come from the logs alone.",
        )
        yield Paragraph(" ".join(sentences))
        return
    gap = duration(found.decision.thresholds.max_gap_s)
    reasons = ("first in a session", f"idle {gap} or more", "model switch", "not seen by the probe")
    excluded = ", ".join(
        f"{number:,} {reason}"
        for reason, number in zip(reasons, matrix.excluded.values(), strict=True)
        if number
    )
    if matrix.eligible_turns:
        sides = {"prefix changed (fixable)": matrix.changed, "prefix unchanged": matrix.unchanged}
        yield Table(
            ("Eligible turns", "Turns", "Hit", "Miss", "Hit rate"),
            [
                (
                    name,
                    f"{side.turns:,}",
                    tokens(side.hit_tokens),
                    tokens(side.miss_tokens),
                    hit_rate(side.hit_tokens, side.miss_tokens),
                )
                for name, side in sides.items()
            ],
        )
    without = totals.sessions - totals.sessions_with_probe
    notes = (
        "" if matrix.eligible_turns else "The matrix is empty: no turn is eligible yet.",
        matrix.parts and f"Parts that moved: {counted(matrix.parts)}.",
        excluded and f"Turns left out: {excluded}.",
        without and f"{count(without, 'session')} had no probe.",
    )
    yield Paragraph(" ".join(str(note) for note in notes if note))


def _ledger(found: Findings) -> Iterator[Block]:
    causes, totals = found.attribution.causes, found.overview
    if not totals.misses:
        yield Paragraph("The ledger is empty: no request paid twice for its prompt.")
    else:
        yield Table(
            ("Why it was paid twice", "Misses", "Tokens", "Share", "Wasted"),
            [
                (
                    CAUSES[name],
                    f"{cause.misses:,}",
                    tokens(cause.rebilled_tokens),
                    percent(ratio(cause.rebilled_tokens, totals.rebilled_tokens)),
                    usd(cause.wasted_usd),
                )
                for name, cause in causes.items()
                if cause.misses
            ],
        )
    if (compaction := causes["compaction"]).requests:
        yield Paragraph(
            f"Not waste: {count(compaction.requests, 'request')} after a compaction "
            f"({usd(compaction.cost_usd)}).",
            "note",
        )
    if costliest := found.attribution.costliest:
        yield Table(
            ("Costliest misses", "Line", "Day", "Tokens", "Wasted", "Cause"),
            [
                (
                    session(miss.session_id),
                    str(miss.line),
                    day(miss.started_at),
                    tokens(miss.rebilled_tokens),
                    usd(miss.wasted_usd),
                    miss.cause,
                )
                for miss in costliest
            ],
            (0, 5),
        )
        command = f"cacheprobe explain {session(costliest[0].session_id)} [PATH]"
        command += " --redact" if totals.redacted_sessions else ""
        keep = " The demo keeps its logs with --keep PATH." if totals.synthetic_sessions else ""
        yield Paragraph(f"See one session's timeline with '{command}'.{keep}", "note")


def _leads(leads: Leads) -> Iterator[Block]:
    def rate(kind: MissRate) -> str:
        return f"{kind.misses:,} of {kind.requests:,}"

    steps = [(f"{agent}:", step) for agent, step in leads.next_steps.items()]
    if not leads.survived:
        if steps:
            yield Paragraph("On the unexplained misses:")
            yield Items(steps)
        return
    survived = "; ".join(_SURVIVED[kind].format(f"{n:,}") for kind, n in leads.survived.items())
    items = [("Lead:", f"of the prefix, {survived}.")]
    if leads.turn_first.requests and leads.tool_loop.requests:
        where = (
            f"at under 5 min of idle, {rate(leads.turn_first)} requests that open a turn "
            f"missed, against {rate(leads.tool_loop)} in tool loops. "
        )
        items.insert(0, ("Lead:", where + _MORE_OFTEN[leads.more_often]))
    if leads.rises_with_idle:
        pauses = (
            f"turns missed more after a pause of a minute or longer ({rate(leads.after_long_pause)}"
            f" against {rate(leads.after_short_pause)}), so the cache may also be dropped early."
        )
        items.append(("Lead:", pauses))
    others = without_probe(leads.next_steps)
    whose = f" of {listed([a for a in leads.next_steps if a not in others])}" if others else ""
    yield Paragraph(f"On the unexplained misses{whose}, the logs give leads, not causes:")
    yield Items([*items, *steps])
