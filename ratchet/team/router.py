"""The router: arithmetic that shares experiments among routes by what each has yielded for its cost."""

from collections.abc import Sequence

from ratchet.records import Attempt, Brief, Outcome, Route
from ratchet.team.briefing import IN_FLIGHT

OPENING = 8  # the strong model takes this many experiments first
WINDOW = 100  # older results are forgotten, so that a route that did badly is tried again
ROUND = 20  # shares are kept to over this many experiments
LONGEST_ABSENCE = 9  # of the strong model
PRIOR_COST = 6.0  # a route starts as if this many experiments had given it one keep (strong) or half of one


def on_plateau(brief: Brief, plateau: int) -> bool:
    sitting = any(a.route is Route.PANEL and a.outcome in IN_FLIGHT for a in brief.recent)
    return brief.since_keep >= plateau and not brief.panel_held and not sitting


def choose(brief: Brief, routes: Sequence[Route]) -> Route:
    """The route that is furthest below its share. Shares go by the square of the yield."""
    known = (a for a in (*brief.keeps, *brief.recent) if a.route in routes and a.id != brief.experiment)
    attempts = sorted((a for a in known if a.id >= brief.experiment - WINDOW), key=lambda a: a.id)
    taken = [attempt.route for attempt in attempts[-ROUND:]]
    if brief.experiment <= OPENING or Route.STRONG not in taken[-LONGEST_ABSENCE:]:
        return Route.STRONG
    done = [a for a in attempts if a.outcome not in (*IN_FLIGHT, Outcome.INTERRUPTED)]
    return min(routes, key=lambda route: (taken.count(route) + 0.5) / _yield(route, done) ** 2)


def _yield(route: Route, done: Sequence[Attempt]) -> float:
    """Keeps and gain count alike, as do time and dollars, each in units of the run's average."""
    keeps = [attempt for attempt in done if attempt.outcome is Outcome.KEPT]
    won = _share(route, keeps, [1.0] * len(keeps), [max(a.gain or 0.0, 0.0) for a in keeps])
    cost = _share(route, done, [a.seconds for a in done], [a.usd or 0.0 for a in done])
    return (won + (1.0 if route is Route.STRONG else 0.5)) / (cost + PRIOR_COST)


def _share(route: Route, attempts: Sequence[Attempt], *measures: list[float]) -> float:
    """How many average attempts the route's own are worth."""
    known = [measure for measure in measures if sum(measure) > 0] or [[1.0] * len(attempts)]
    own = [at for at, attempt in enumerate(attempts) if attempt.route is route]
    shares = (sum(measure[at] for at in own) / sum(measure) for measure in known if own)
    return len(attempts) * sum(shares) / len(known)
