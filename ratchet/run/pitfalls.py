"""Finds the faults of a set-up that cost no evaluation to find. `run` and `doctor` both warn of them."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ratchet.config import CPU_SECONDS, OWN_METRICS, Settings
from ratchet.evaluation.outputs import PRODUCT, spec
from ratchet.repo.files import below
from ratchet.repo.scope import inside
from ratchet.run import compiled, written
from ratchet.run.wiring import Runtime
from ratchet.sandbox import Level
from ratchet.text import some

OF_WHOLE_COMMAND = (*OWN_METRICS, CPU_SECONDS)  # the metrics that ratchet can take of `run` itself
BUILD_ADVICE = "Put the command that compiles them in `evaluate.build`"
_UNTIMED = "That can hide any gain. Compile in `evaluate.build`, and name its folder in `evaluate.cache`."
_BARE_PYTHON = re.compile(r"(?:^|[\s;&|(])(python3?|pytest|torchrun)(?=\s|$)")
_RUNNER = re.compile(r"\b(uv|poetry|pdm|hatch|conda|pixi) run\b|/activate\b")


def before_baseline(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Yield each fault as the name of `doctor`'s check and a warning. The slots must have been built."""
    settings, pool, root = runtime.settings.value, runtime.pool.value, runtime.project.root
    editable = pool.layout.editable(runtime.branch.base.commit)
    found = {
        "editable": loose_patterns(settings.editable, editable),
        "build": (*_frozen_binaries(settings, editable), *_timed_compiler(runtime)),
        "link": _other_environment(settings, root, tuple(pool.host.candidate.links)),
        "sandbox": missing_gpu_module() if pool.level is not Level.NONE else (),
    }
    yield from ((name, text) for name, texts in found.items() for text in texts)


def after_baseline(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Yield the faults that show in the files which the baseline's `run` wrote."""
    settings, modes = runtime.settings.value, runtime.evaluator.baseline_file_modes
    binaries, name = written.binaries(modes), settings.metric.name
    if binaries and name in OF_WHOLE_COMMAND and not any(_timed_compiler(runtime)):
        yield "build", f"`run` compiled {some(binaries, 3)}, so {name} measures the compiler too. {_UNTIMED}"
    is_kept = spec([*settings.evaluate.outputs, *filter(None, [settings.metric.written_file])]).match_file
    lost = {path: mode for path, mode in modes.items() if not is_kept(path)}
    if entries := written.outputs(lost, runtime.branch.base.commit.files):
        yield (
            "outputs",
            f"What `run` writes into its copy is deleted: {some(entries)}. To keep it, name it in `evaluate.outputs`.",
        )


def loose_patterns(patterns: Collection[str], editable: Collection[str]) -> Iterator[str]:
    """Warn of a plain name, such as `lib/`, that matches in several places, as in .gitignore."""
    for pattern in patterns:
        name = pattern.rstrip("/")
        if not re.search(r"[/*?[!]", name):
            paths = (path.split("/") for path in editable)
            places = {"/".join(parts[: parts.index(name) + 1]) for parts in paths if name in parts}
            if len(places) > 1:
                first, *_ = listed = sorted(places, key=lambda place: (place.count("/"), place))
                yield (
                    f"`{pattern}` in `editable` matches at any depth: {some(listed)}. "
                    f"If the agent may edit only the first, write `/{first}`."
                )


def _frozen_binaries(settings: Settings, editable: Collection[str]) -> Iterator[str]:
    sources = sorted(filter(compiled.SOURCE.search, editable))
    folders = {os.path.dirname(path) for path in sources}
    frozen = [name for name in settings.link if PRODUCT.search(name) and os.path.dirname(name) in folders]
    if frozen:
        yield (
            f"`link` gives every candidate your own {some(frozen)}, so edits to {some(sources)} may have no effect. "
            f"{BUILD_ADVICE}, and remove the link."
        )


def _timed_compiler(runtime: Runtime) -> Iterator[str]:
    settings, root = runtime.settings.value, runtime.project.root
    steps = settings.evaluate
    if not any(map(compiled.SOURCE.search, runtime.branch.base.commit.files)):
        return  # `make` only starts tasks here
    scripts = [root / word for word in re.findall(r"[\w./-]+\.(?:ba)?sh\b", steps.run)]
    texts = [steps.run, *(path.read_text(errors="replace") for path in scripts if path.is_file())]
    if settings.metric.name in OF_WHOLE_COMMAND and (
        command := compiled.compiler_in("\n".join(texts), built=bool(steps.build))
    ):
        yield (f"`run` calls `{command}`, so {settings.metric.name} measures the compiler too. {_UNTIMED}")


def _other_environment(settings: Settings, root: Path, links: tuple[str, ...]) -> Iterator[str]:
    """Warn if the steps would not use the checkout's environment: it is not linked, or not on PATH."""
    steps = settings.evaluate
    path = steps.env.get("PATH", os.environ.get("PATH", ""))
    active = [os.environ.get("VIRTUAL_ENV", ""), *(os.path.dirname(folder) for folder in path.split(":"))]
    names = {inside(root, Path(folder)) for folder in active if os.path.isabs(folder)}
    for name in sorted(filter(None, names)):
        if is_environment(root / name) and not below(name, links):
            yield (
                f"Your active environment, {name}, is not in `link`. The copies lack it, "
                f'so the steps would silently use another Python. Add "{name}" to `link`.'
            )
    bare = _BARE_PYTHON.search(steps.run)
    linked = [name for name in settings.link if is_environment(root / name)]
    if bare and linked and not _RUNNER.search(steps.run):
        found = shutil.which(bare[1], path=path)
        if found and not any(
            Path(found).parent.resolve() == (root / name / "bin").resolve() for name in linked
        ):
            yield (
                f"`run` calls {found}, although {linked[0]} is linked. "
                f"To use that environment, activate it, or write {linked[0]}/bin/{bare[1]}."
            )


def is_environment(folder: Path) -> bool:
    """Check whether the folder is a virtual environment or one of conda's."""
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir()


def missing_gpu_module(devices: Path = Path("/dev")) -> Iterator[str]:
    """Warn if CUDA would have to load nvidia-uvm, which takes rights that a confined step lacks."""
    if (devices / "nvidiactl").exists() and not any(
        (devices / name).exists() for name in ("nvidia-uvm", "nvmap")
    ):
        yield (
            "/dev/nvidia-uvm is missing, and a confined step cannot load that module, so CUDA would fail. "
            "Run `nvidia-modprobe -u -c=0` once after each boot, or any CUDA program."
        )
