"""Finds where a set-up is too weak for a keep to be evidence."""

from ratchet.config import Settings
from ratchet.repo.git import Repository
from ratchet.run.seed_survey import varies_seeds
from ratchet.run.wiring import Runtime
from ratchet.sandbox import Level
from ratchet.seeds.plan import SHARED, Plan
from ratchet.text import some

SEED = "RATCHET_SEED"
NOTHING_TO_COMPARE = (
    "`run` prints and writes no result that could be compared with the base's, so a candidate could skip the work; "
    "`behaviour.calls` or `behaviour.observe` can check it."
)


def note(runtime: Runtime) -> None:
    """Record the weaknesses for `status`, and say the new ones."""
    settings, level, found = runtime.settings.value, runtime.pool.value.level, {}
    known, self_reported_limits = runtime.journal.run.weaknesses, runtime.evaluator.self_reported_limits
    sealed = settings.sealed or runtime.pairing.ratchet_clock is not None
    if not sealed:
        found["self-reported"] = (
            "The metric is self-reported, so a candidate could forge it; a `score` step seals it."
        )
    if runtime.behaviour.covers is None and "unchecked" in known:  # it takes a run of the base to tell
        found["unchecked"] = known["unchecked"]
    elif runtime.behaviour.covers == [] and runtime.behaviour.wanted.compares_behaviour:
        found["unchecked"] = NOTHING_TO_COMPARE
    elif sealed and not settings.evaluate.score and not runtime.behaviour.wanted.compares_behaviour:
        found["unchecked"] = (
            "Nothing checks what `run` made, so a candidate could skip the work; a `score` step can."
        )
    if sealed and self_reported_limits:
        names = ", ".join(self_reported_limits)
        found["limits"] = f"A limit rests on what `run` prints ({names}), which a candidate could forge."
    elif "limits" in known:  # it takes a measurement to tell, and the steps are frozen
        found["limits"] = known["limits"]
    plan = runtime.evaluator.seeds.plan(runtime.branch.best.commit) if varies_seeds(runtime) else Plan({})
    only_on, luck = _luck(runtime, plan)
    if luck:
        found["seed"] = luck
    if level is Level.NONE:
        found["unconfined"] = (
            "The steps run unconfined: a candidate can read hidden files and write anywhere."
        )
    if settings.sandbox.writable:
        found["writable"] = "`sandbox.writable` lasts between evaluations, which weakens the seal."
    if settings.metric.keep == "greedy":
        found["greedy"] = 'With keep = "greedy", one lucky measurement moves the branch.'
    for kind in found.keys() - known.keys():
        runtime.listener.say(f"Warning: {found[kind]}")
    protection = "sealed" if sealed else "self-reported"
    seeds = runtime.journal.run.seeds | {
        "varied": [str(seed) for seed, why in plan.reasons.items() if why in ("", SHARED) and plan.varied],
        "fixed": {str(seed): why for seed, why in plan.reasons.items() if why not in ("", SHARED)},
    }
    runtime.journal.update_run(
        weaknesses=found, sandbox=level, protection=protection, seeds=seeds, only_on=only_on
    )


def _luck(runtime: Runtime, plan: Plan) -> tuple[str, str]:
    """Return what a gain cannot be tested beyond, and a warning of the luck that every measurement shares."""
    settings, exact = runtime.settings.value, runtime.ledger.noise.exact
    if fixed := [str(seed) for seed in plan.out_of_reach]:
        return "these seeds", f"No gain is proven beyond the seeds that stay fixed: {some(fixed, 3)}."
    if exact and settings.metric.examples:
        return "", ""  # another seed could only redraw which examples are right, and their error covers that
    if not exact and (
        plan.varied or names_seed(settings, runtime.repository, runtime.branch.best.commit.sha)
    ):
        return "", ""
    cause = "Varying the seeds changes nothing" if plan.varied else f"The steps ignore {SEED}"
    metric = settings.metric
    if exact and not (settings.evaluate.holdout or metric.looks_like_size or runtime.pairing.timed):
        return "this data", f"{cause}, so a keep is only better on this data; `metric.examples` tests more."
    return "", f"{cause}, so a gain holds for one seed or sample only."


def names_seed(settings: Settings, repository: Repository, commit: str) -> bool:
    """Check whether the steps or the code mention the seed that ratchet gives them."""
    if SEED in settings.evaluate.model_dump_json():
        return True
    code = (".", ":!*.md", ":!ratchet.toml", f":(exclude,literal){settings.program}")
    inside = code[: 3 if settings.program.startswith(("/", "..")) else 4]
    return bool(repository.text("grep", "-lIF", SEED, commit, "--", *inside, ok=(0, 1)))
