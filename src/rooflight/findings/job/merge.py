"""The ranks' own findings as the job's. A job gains no more than its slowest rank allows."""

from collections import defaultdict
from collections.abc import Callable

from rooflight.analysis.ranks.job import Job
from rooflight.analysis.ranks.summary import Fix, Rank
from rooflight.core import assumptions
from rooflight.core.frames import without_folders
from rooflight.core.schemas.report import FindingEntry, Term, TogetherEntry
from rooflight.core.text import counted, format_us, shorten
from rooflight.findings.job.ranks_text import ranks_named
from rooflight.findings.job.straggler import MISSING_RANKS
from rooflight.findings.ranking import LARGE, LISTED

# A rank keeps up with a fix on another if it then allows this share of that fix's gain.
_KEEPS_UP = 0.7
_NAMED = 2

# What is fixed on each rank, by its number.
_Plan = dict[int, Fix]


def merged_findings(job: Job) -> list[FindingEntry]:
    """Each starts from a fix that one rank lists, and adds what the others need to keep up."""
    leads = [(rank, fix) for rank in job.ranks for fix in rank.summary.fixes if fix.is_listed]
    leads.sort(key=lambda lead: job.slack_us(lead[0]) - lead[1].saving_us)
    merged, told = [], set[tuple[str, ...]]()
    for rank, fix in leads:
        if fix.key in told:
            continue
        told.add(fix.key)
        plan = _plan(job, rank, fix, _KEEPS_UP)
        if _is_worth_listing(job, entry := _entry(job, rank, plan)):
            merged.append(entry)
            told |= _covered(job, plan) - {own.key for own in rank.summary.fixes}
    return merged


def _covered(job: Job, plan: _Plan) -> set[tuple[str, ...]]:
    return {
        own.key
        for rank in job.ranks
        if (chosen := plan.get(rank.number))
        for own in rank.summary.fixes
        if own is chosen or (chosen.is_pooled and own.family == chosen.family)
    }


def _is_worth_listing(job: Job, entry: FindingEntry) -> bool:
    together = (entry["together"] and entry["together"]["saving_share"]) or 0
    share = entry["saving_share"]
    return share is None or share > LISTED or (together > LARGE and entry["limited_by"] != "rank")


def _plan(job: Job, lead: Rank, fix: Fix, keeps_up: float) -> _Plan:
    """The same fix wherever a rank has it, and else the nearest that lets the rank keep up."""
    plan, wanted = {}, keeps_up * fix.saving_us
    # A fix that the leading rank needs as much is a finding of its own.
    own_gain = {own.key: own.saving_us for own in lead.summary.fixes}
    may_differ = not fix.shortens_collectives and fix.saving_us > job.slack_us(lead)
    for rank in job.ranks:
        chosen = _same(rank, fix)
        if may_differ and rank is not lead and job.room_us(rank, chosen) < wanted:
            others = [
                own
                for own in rank.summary.fixes
                if own.can_stand_in
                and (own.is_pooled or own_gain.get(own.key, 0) < _KEEPS_UP * own.saving_us)
                and (own.family == fix.family or fix.saving_us > LARGE * job.step_us)
            ]
            chosen = _stand_in(job, rank, fix, others, chosen, wanted)
        if chosen:
            plan[rank.number] = chosen
    # Where yet another rank holds the gain back, a different fix here may add nothing.
    enough = _gain_us(job, plan) - LISTED * job.step_us
    for rank in job.ranks:
        same = _same(rank, fix)
        if plan.get(rank.number) is not same and job.room_us(rank, same) >= enough:
            del plan[rank.number]
            plan |= {rank.number: same} if same else {}
    return dict(sorted(plan.items()))


def _same(rank: Rank, fix: Fix) -> Fix | None:
    return next((own for own in rank.summary.fixes if own.key == fix.key), None)


def _stand_in(
    job: Job, rank: Rank, fix: Fix, others: list[Fix], same: Fix | None, wanted_us: float
) -> Fix | None:
    """Of those that suffice, the most like `fix`. If none does, the one that allows the most."""

    def merit(own: Fix) -> tuple[float, bool, bool, bool, float]:
        room, same_rule = job.room_us(rank, own), own.key[0] == fix.key[0]
        return min(room, wanted_us), own.family == fix.family, not own.is_pooled, same_rule, room

    best = max(others, key=merit, default=None)
    helps = job.room_us(rank, best) > job.room_us(rank, same) + LISTED * job.step_us
    return best if helps else same


def _gain_us(job: Job, plan: _Plan, own_us: Callable[[Fix], float] | None = None) -> float:
    """The rank that is then the slowest sets the pace."""
    fixes = ((rank, plan.get(rank.number)) for rank in job.ranks)
    return min(
        job.room_us(rank, fix, own_us(fix) if fix and own_us else None) for rank, fix in fixes
    )


def _entry(job: Job, lead: Rank, plan: _Plan) -> FindingEntry:
    fix, pacer = plan[lead.number], plan.get(job.pacer.number)
    shown = job.pacer if pacer and pacer.key == fix.key and pacer.is_listed else lead
    entry = _described(job, shown, plan)
    if entry["saving_us"] is None:
        return entry
    gain = _gain_us(job, plan)
    if entry["one_off_us"] is not None and gain <= LISTED * job.step_us:
        # Warm-up is worth knowing of, even where no other rank waits for it.
        entry["saving_us"] = entry["saving_share"] = entry["saving_range_us"] = None
        entry["arithmetic"] = []
        return entry
    limit = min(job.ranks, key=lambda rank: job.room_us(rank, plan.get(rank.number)))
    low = _gain_us(job, plan, lambda own: own.range_us[0])
    high = _gain_us(job, plan, lambda own: own.range_us[1])
    error = assumptions.LEAST_REPLAY_ERROR * abs(gain)
    entry["saving_range_us"] = [
        round(min(max(min(low, gain - error), 0.0), gain), 3),
        round(min(max(high, gain + error), job.step_us) if limit.number in plan else gain, 3),
    ]
    entry["arithmetic"] = _arithmetic(entry, gain, shown, limit)
    entry["saving_us"], entry["saving_share"] = round(gain, 3), job.share_of_step(gain)
    if gain < _KEEPS_UP * plan[shown.number].saving_us or limit.number not in plan:
        entry["limited_by"], entry["together"] = "rank", _with_the_others(job, lead, fix, gain)
    else:
        entry["together"] = _together(job, plan, entry["together"], gain)
    if len(job.ranks) < (job.world_size or 0):
        entry["caveats"] = [*entry["caveats"], MISSING_RANKS]
    return entry


def _arithmetic(own: FindingEntry, gain: float, shown: Rank, limit: Rank) -> list[Term]:
    rest = round(gain - sum(term["us"] for term in own["arithmetic"]), 3)
    if rest > 0:
        what = f"of waiting for other ranks that ends on rank {shown.number}"
    elif limit is shown:
        what = "of it that is waiting for other ranks"
    else:
        what = f"of it that the job does not gain, as rank {limit.number} then sets the pace"
    return [*own["arithmetic"], *([Term(what=what, us=rest)] if abs(rest) > 0.002 else [])]


def _together(
    job: Job, plan: _Plan, own: TogetherEntry | None, gain: float
) -> TogetherEntry | None:
    """When each rank also fixes the side that then holds it back."""
    both = _gain_us(job, plan, lambda fix: fix.together_us)
    if own is None or both <= gain + LISTED * job.step_us:
        return None
    return {**own, "saving_us": round(both, 3), "saving_share": job.share_of_step(both)}


def _with_the_others(job: Job, lead: Rank, fix: Fix, gain: float) -> TogetherEntry | None:
    plan = _plan(job, lead, fix, 1.0)
    both = _gain_us(job, plan)
    other = next((own.entry for own in plan.values() if own.key != fix.key), None)
    if other is None or both <= gain + LISTED * job.step_us:
        return None
    return {
        "rule": other["rule"],
        "remedy": "the other ranks' own fixes",
        "action": other["action"],
        "assumptions": other["assumptions"],
        "saving_us": round(both, 3),
        "saving_share": job.share_of_step(both),
    }


def _described(job: Job, shown: Rank, plan: _Plan) -> FindingEntry:
    """The finding of `shown`, with where and how the other ranks differ."""
    entry = plan[shown.number].entry.copy()
    by_place, by_action = defaultdict(list), defaultdict(list)
    for number, fix in plan.items():
        if fix.key != plan[shown.number].key:
            by_place[shorten(without_folders(fix.entry["where"]), 80)].append(number)
            by_action[fix.entry["action"]].append(number)
    on = f"On {len(plan):,} of {counted(len(job.ranks), 'rank')}"
    details = [f"{on}. The evidence is that of rank {shown.number}."]
    if len(plan) < len(job.ranks):
        entry["evidence"] += f" This is on {ranks_named(list(plan))} only."
    if by_place:
        places = [f"{ranks_named(numbers)} at {place}" for place, numbers in by_place.items()]
        more = "; and others" if places[_NAMED:] else ""
        entry["evidence"] += (
            f" That is rank {shown.number}. The gain needs the other ranks' own fixes too: "
            f"{'; '.join(places[:_NAMED])}{more}."
        )
        entry["remedy"] += " and making the other ranks' own fixes"
        by_action.pop(entry["action"], None)
        for action, numbers in list(by_action.items())[:_NAMED]:
            entry["action"] += f" On {ranks_named(numbers)}: {action}"
    if entry["saving_us"] is not None:
        least, most = (
            format_us(pick(fix.saving_us for fix in plan.values())) for pick in (min, max)
        )
        details.append(f"Alone, each would gain {least}{'' if least == most else f' to {most}'}.")
    entry["evidence_rank"] = shown.number
    of_others = (line for fix in plan.values() for line in fix.entry["assumptions"])
    entry["assumptions"] = list(dict.fromkeys([*entry["assumptions"], *of_others]))
    entry["details"], entry["ranks"] = [*details, *entry["details"]], list(plan)
    return entry
