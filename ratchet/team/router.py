"""Shares experiments among the routes by what each has gained for its cost. It calls no model."""

from collections.abc import Sequence

from ratchet.records import IN_THE_CODE, Brief, ExperimentSummary, Outcome, Route
from ratchet.team.briefing import IN_FLIGHT

STRONG_FIRST = 8  # the strong model takes this many experiments first
YIELD_WINDOW = 100  # older results are forgotten, so that a route that did badly is tried again
SHARE_WINDOW = 20  # each route's share is counted over this many of the latest experiments
MAX_WITHOUT_STRONG = 9  # the most experiments in a row that go without the strong model
PRIOR_COST = 6.0  # a route starts as if this many experiments had given it one keep (strong) or half of one
PASS_PER_CONSTANT, PASS_LENGTH = (
    3,
    6,
)  # the tuner's experiments after a keep: for each new constant, and at most


def on_plateau(brief: Brief, plateau: int) -> bool:
    """Return whether the panel should meet: nothing was kept for `plateau` experiments, and it has not met."""
    panel_running = any(a.route is Route.PANEL and a.outcome in IN_FLIGHT for a in brief.recent)
    return brief.since_parent_changed >= plateau and not brief.panel_has_met and not panel_running


def new_constants_to_tune(brief: Brief) -> tuple[str, ...]:
    """Return the keys of the constants that a model's latest keep added, until the tuner has had its few tries."""
    keep = next((it for it in reversed(brief.applied) if it.route is not Route.TUNER), None)
    if not keep:
        return ()
    keys, later = (
        keep.tuner_data.get("new", ()),
        (it for it in (*brief.applied, *brief.recent) if it.id > keep.id),
    )
    spent = sum(
        it.route is Route.TUNER and not set(it.tuner_data.get("set", keys)).isdisjoint(keys) for it in later
    )
    return tuple(keys) if spent < min(PASS_PER_CONSTANT * len(keys), PASS_LENGTH) else ()


def choose(brief: Brief, routes: Sequence[Route]) -> Route:
    """Return the route that is furthest below its share. A share grows with the square of the route's yield."""
    known = (a for a in (*brief.applied, *brief.recent) if a.route in routes and a.id != brief.experiment)
    attempts = sorted((a for a in known if a.id >= brief.experiment - YIELD_WINDOW), key=lambda a: a.id)
    taken = [attempt.route for attempt in attempts[-SHARE_WINDOW:]]
    if brief.experiment <= STRONG_FIRST or Route.STRONG not in taken[-MAX_WITHOUT_STRONG:]:
        return Route.STRONG
    done = [a for a in attempts if a.outcome not in (*IN_FLIGHT, Outcome.INTERRUPTED)]
    return min(routes, key=lambda route: (taken.count(route) + 0.5) / _yield(route, done) ** 2)


def _yield(route: Route, done: Sequence[ExperimentSummary]) -> float:
    """Return what a route has won for its cost.

    Keeps and gain count equally, as do time and dollars. Each is in units of the run's average.
    """
    keeps = [attempt for attempt in done if attempt.outcome in IN_THE_CODE]
    won = _route_total(route, keeps, [1.0] * len(keeps), [max(a.gain or 0.0, 0.0) for a in keeps])
    cost = _route_total(route, done, [a.seconds for a in done], [a.usd or 0.0 for a in done])
    return (won + (1.0 if route is Route.STRONG else 0.5)) / (cost + PRIOR_COST)


def _route_total(route: Route, attempts: Sequence[ExperimentSummary], *measures: list[float]) -> float:
    """Return the route's total of the measures, in units of the average attempt."""
    known = [measure for measure in measures if sum(measure) > 0] or [[1.0] * len(attempts)]
    own = [at for at, attempt in enumerate(attempts) if attempt.route is route]
    shares = (sum(measure[at] for at in own) / sum(measure) for measure in known if own)
    return len(attempts) * sum(shares) / len(known)
