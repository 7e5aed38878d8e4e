"""How well the process worked: what each route and role yielded for its cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ratchet.project import Project
from ratchet.records import COMPLETED, Outcome, Route
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow, TurnRow
from ratchet.text import counted, duration
from ratchet.views.terminal import Sheet
from ratchet.views.wording import dollars, gain

ENOUGH = 10  # experiments that a role took part in, or approvals, before it is judged
ENOUGH_FOR_ROUTE = 20  # at one keep in six, a route has none in so many about once in 40 times
ENOUGH_PANELS = 3
FLAWED_SHARE = 0.25

# Making an edit or a plan always counts as decisive, so these patterns are judged by their keeps.
_MAKERS = {"repair": ("repairer",), "orchestrator": ("worker", "orchestrator")}
_REVIEWERS = {
    "checker": ("checker",),
    "adversaries": ("sceptic",),
    "reasoner": ("reasoner", "refuter"),
    "debate": ("advocate", "judge"),
}
_ROUTE_SWITCHES = {Route.TUNER: "tuner", Route.CHEAP: "router", Route.PANEL: "panel"}


@dataclass(frozen=True)
class RouteStats:
    route: str
    experiments: int
    kept: int
    gain: float  # the sum over its keeps, as each was measured when it was judged
    seconds: float
    usd: float | None


@dataclass(frozen=True)
class RoleStats:
    role: str
    turns: int
    steps: int
    cut_short: int  # turns that a guard or a limit ended
    tool_calls: int
    failed_calls: int
    repeated_calls: int
    disagreements: int
    decisive: int  # turns that changed what became of an experiment
    seconds: float
    usd: float | None


@dataclass(frozen=True)
class Stats:
    run: str
    routes: tuple[RouteStats, ...]
    roles: tuple[RoleStats, ...]
    never_decisive: tuple[str, ...]
    approvals: dict[str, int]
    checks: dict[str, int]
    advice: tuple[str, ...]


def read_stats(project: Project, name: str | None) -> Stats:
    with Store(project.database) as store:
        run = store.run(name)
        judged = store.experiments(run.name, *COMPLETED)
        turns, asked = store.turns_without_text(run.name), store.approvals(run.name)
    routes, roles = by_route(judged), _by_role(turns)
    answers = Counter(question.answer or "waiting" for question in asked)
    approvals = {"asked": len(asked)} | {key: answers[key] for key in ("approved", "rejected", "waiting")}
    idle = (*_idle_patterns(judged, turns), *_idle_routes(routes), *_idle_gate(approvals))
    advice = [f"{why}: set `{key} = false` under [team]." for key, why in idle if not _is_off(run, key)]
    return Stats(
        run=run.name,
        routes=routes,
        roles=roles,
        never_decisive=tuple(role.role for role in roles if not role.decisive),
        approvals=approvals,
        checks=_checks(judged, turns),
        advice=(*advice, *_struggles(roles)),
    )


def by_route(judged: Sequence[ExperimentRow]) -> tuple[RouteStats, ...]:
    groups: dict[str, list[ExperimentRow]] = defaultdict(list)
    for row in judged:
        if row.route:
            groups[row.route].append(row)
    return tuple(_route(route, rows) for route, rows in sorted(groups.items()))


def _route(route: str, rows: list[ExperimentRow]) -> RouteStats:
    gains = [row.gain or 0.0 for row in rows if row.outcome == Outcome.KEPT]
    return RouteStats(route, len(rows), len(gains), sum(gains, 0.0), sum(r.seconds for r in rows), _usd(rows))


def _by_role(turns: Sequence[TurnRow]) -> tuple[RoleStats, ...]:
    groups: dict[str, list[TurnRow]] = defaultdict(list)
    for turn in turns:
        groups[turn.role].append(turn)
    return tuple(_role(role, own) for role, own in groups.items())


def _role(role: str, turns: list[TurnRow]) -> RoleStats:
    tools = [tool for turn in turns for tool in turn.tools]
    return RoleStats(
        role=role,
        turns=len(turns),
        steps=sum(turn.steps for turn in turns),
        cut_short=sum(turn.ended != "done" for turn in turns),
        tool_calls=len(tools),
        failed_calls=sum(bool(tool.get("failed")) for tool in tools),
        repeated_calls=sum(bool(tool.get("repeated")) for tool in tools),
        disagreements=sum(bool(turn.disagreement) for turn in turns),
        decisive=sum(turn.decisive for turn in turns),
        seconds=sum(turn.seconds for turn in turns),
        usd=_usd(turns),
    )


def _usd(rows: Iterable[ExperimentRow | TurnRow]) -> float | None:
    costs = [row.usd for row in rows]
    return None if None in costs else sum(filter(None, costs), 0.0)


def _checks(judged: Sequence[ExperimentRow], turns: Sequence[TurnRow]) -> dict[str, int]:
    calls = sum(tool["name"] == "checks" for turn in turns for tool in turn.tools)
    stopped = sum(row.outcome == Outcome.REJECTED and row.reason.startswith("the check `") for row in judged)
    return {"run_by_agents": calls, "rejected_experiments": stopped}


def _is_off(run: RunRow, switch: str) -> bool:
    return run.settings.get("team", {}).get(switch) is False


def _idle_patterns(judged: Sequence[ExperimentRow], turns: Sequence[TurnRow]) -> Iterator[tuple[str, str]]:
    kept = {row.id for row in judged if row.outcome == Outcome.KEPT}
    for switch, roles in (_REVIEWERS | _MAKERS).items():
        own = [turn for turn in turns if turn.role in roles]
        experiments = {turn.experiment for turn in own}
        paid = experiments & kept if switch in _MAKERS else any(turn.decisive for turn in own)
        if len(experiments) >= ENOUGH and not paid:
            never = "led to no keep" if switch in _MAKERS else "changed no outcome"
            cost = _cost(_usd(own), sum(turn.seconds for turn in own))
            why = f"The {' and '.join(roles)} {never} in {len(experiments)} experiments, for {cost}"
            yield switch, why + ". If you read each keep for cheating yourself" * (switch == "adversaries")


def _idle_routes(routes: Sequence[RouteStats]) -> Iterator[tuple[str, str]]:
    """Where no route keeps anything, none of them is to blame."""
    others = sum(route.kept for route in routes)
    for route in routes:
        enough = ENOUGH_PANELS if route.route == Route.PANEL else ENOUGH_FOR_ROUTE
        if route.route in _ROUTE_SWITCHES and others and not route.kept and route.experiments >= enough:
            why = f"The {route.route} route had no keep in {route.experiments} experiments"
            cost = _cost(route.usd, route.seconds)
            yield _ROUTE_SWITCHES[Route(route.route)], f"{why}, for {cost}, while the others had {others}"


def _idle_gate(approvals: dict[str, int]) -> Iterator[tuple[str, str]]:
    if approvals["approved"] >= ENOUGH and not approvals["rejected"]:
        yield "approve", f"You approved all {approvals['approved']} proposals that you answered"


def _struggles(roles: Sequence[RoleStats]) -> Iterator[str]:
    for role in roles:
        if role.cut_short >= max(ENOUGH, FLAWED_SHARE * role.turns):
            yield (
                f"A guard or limit ended {role.cut_short} of the {role.role}'s {role.turns} turns: "
                "`ratchet show ID --trace` says which."
            )
        for flaw, calls in (("failed", role.failed_calls), ("were repeats", role.repeated_calls)):
            if calls >= max(ENOUGH, FLAWED_SHARE * role.tool_calls):
                yield (
                    f"{calls} of the {role.role}'s {role.tool_calls} tool calls {flaw}: "
                    f"try a stronger `team.roles.{role.role}.model`."
                )


def _cost(usd: float | None, seconds: float) -> str:
    return f"{dollars(usd)} and {duration(seconds)}" if usd else duration(seconds)


def write_stats(stats: Stats) -> Sheet:
    sheet = Sheet()
    if not stats.routes and not stats.roles:
        sheet.say(f"No agent's work is recorded in the run {stats.run}.")
        return sheet
    sheet.table([sheet.titles(*ROUTE_TITLES), *map(route_cells, stats.routes)], "<>>>>>")
    if stats.roles:
        titles = ("role", "turns", "steps", "tools", "failed", "repeats", "objected", "decided", "cost")
        sheet.line()
        sheet.table([sheet.titles(*titles), *map(_role_cells, stats.roles)], "<>>>>>>>>")
    sheet.line()
    sheet.field("No effect", ", ".join(stats.never_decisive))
    sheet.field("Cut short", ", ".join(f"{r.role} {r.cut_short}" for r in stats.roles if r.cut_short))
    approvals = ", ".join(f"{count} {answer}" for answer, count in stats.approvals.items() if count)
    sheet.field("Approvals", approvals or "none asked")
    runs, stopped = stats.checks["run_by_agents"], stats.checks["rejected_experiments"]
    sheet.field(
        "Checks", f"run {counted(runs, 'time')} by agents; {counted(stopped, 'experiment')} failed them"
    )
    sheet.field("Advice", *(stats.advice or ["The record so far gives no reason to switch anything off."]))
    return sheet


ROUTE_TITLES = ("route", "experiments", "kept", "gain", "time", "cost")


def route_cells(route: RouteStats) -> list[str]:
    figures = (gain(route.gain if route.kept else None), duration(route.seconds), dollars(route.usd))
    return [route.route, f"{route.experiments:,}", f"{route.kept:,}", *figures]


def _role_cells(role: RoleStats) -> list[str]:
    calls = (role.tool_calls, role.failed_calls, role.repeated_calls)
    counts = (role.turns, role.steps, *calls, role.disagreements, role.decisive)
    return [role.role, *map(str, counts), dollars(role.usd)]
