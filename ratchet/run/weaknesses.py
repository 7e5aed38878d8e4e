"""Finds where a set-up is too weak for a keep to be evidence."""

from ratchet.config import Settings
from ratchet.repo.git import Repository
from ratchet.run.wiring import Runtime
from ratchet.sandbox import Level

SEED = "RATCHET_SEED"


def note(runtime: Runtime) -> None:
    """Record the weaknesses for `status`, and say the new ones."""
    settings, level, found = runtime.settings.value, runtime.pool.value.level, {}
    known, self_reported_limits = runtime.journal.run.weaknesses, runtime.evaluator.self_reported_limits
    sealed = settings.sealed or runtime.evaluator.pairing.ratchet_clock is not None
    if not sealed:
        found["self-reported"] = (
            "The metric is self-reported, so a candidate could forge it; a `score` step seals it."
        )
    elif not settings.evaluate.score:
        found["unchecked"] = (
            "Nothing checks what `run` made, so a candidate could skip the work; a `score` step can."
        )
    if sealed and self_reported_limits:
        names = ", ".join(self_reported_limits)
        found["limits"] = f"A limit rests on what `run` prints ({names}), which a candidate could forge."
    elif "limits" in known:  # it takes a measurement to tell, and the steps are frozen
        found["limits"] = known["limits"]
    if runtime.ledger.noise.exact or not names_seed(
        settings, runtime.repository, runtime.branch.best.commit.sha
    ):
        found["seed"] = f"The steps ignore {SEED}, so a gain holds for one seed or sample only."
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
    runtime.journal.update_run(weaknesses=found, sandbox=level, protection=protection)


def names_seed(settings: Settings, repository: Repository, commit: str) -> bool:
    """Check whether the steps or the code mention the seed that ratchet gives them."""
    if SEED in settings.evaluate.model_dump_json():
        return True
    code = (".", ":!*.md", ":!ratchet.toml", f":(exclude,literal){settings.program}")
    inside = code[: 3 if settings.program.startswith(("/", "..")) else 4]
    return bool(repository.text("grep", "-lIF", SEED, commit, "--", *inside, ok=(0, 1)))
