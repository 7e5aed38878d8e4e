"""Builds the environment variables of a confined command."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ratchet.sandbox.policy import Policy, hugging_face_home, inside, with_new_prefix

_SECRET = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEYS?)(_|\d|$)"
    r"|(^|_)(KEY|AUTH|AUTHORIZATION|PASS|PAT|JWT|COOKIE|DSN|WEBHOOK)(_|$)"
    r"|_PWD$|CONNECTION_STRING|_HEADERS$|^DBUS_SESSION|^XAUTHORITY$",
    re.IGNORECASE,
)
_GIT = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|GRAFT_FILE|SHALLOW_FILE|\w*OBJECT_DIRECTOR\w+"
    r"|CONFIG(_COUNT|_PARAMETERS|_KEY_\d+|_VALUE_\d+)?)$"
)
_SECRET_IN_URL = re.compile(
    r"(?<=://)[^/\s@:]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@"
    r"|(?<=[?&])[\w-]*(?:token|key|password|secret|signature)=[^&\s]*",
    re.IGNORECASE,
)
# A module and its place, as setuptools' finders and the `editables` package write them.
_MODULE_AND_PATH = re.compile(r"""['"]([\w.]+)['"][:,] ?\[?['"](/[^'"]+?)(?:/__init__)?(?:\.py)?['"]""")
_SITES = ("lib/python*/site-packages", "local/lib/python*/dist-packages")
_COMPILER_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "PYTORCH_KERNEL_CACHE_PATH": "torch-kernels",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "CUPY_CACHE_DIR": "cupy",
    "NUMBA_CACHE_DIR": "numba",
    "CCACHE_DIR": "ccache",
    "GOCACHE": "go-build",
    "ZIG_GLOBAL_CACHE_DIR": "zig",
}
_PACKAGE_CACHES = {
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "CCACHE_TEMPDIR": "ccache",
    "MPLCONFIGDIR": "matplotlib",
}


def environment(
    policy: Policy, workdir: Path, secrets: Collection[str], origins: Sequence[Path] = ()
) -> dict[str, str]:
    """Returns this process's variables without keys, except `secrets`, and without git's repository paths.

    PYTHONPATH is set so that editable installs import the copy's code, not the checkout's.
    """
    env = {
        name: value if name in secrets or "://" not in value else _SECRET_IN_URL.sub("", value)
        for name, value in os.environ.items()
        if name in secrets or not is_withheld(name)
    }
    env.pop("OLDPWD", None)
    env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # so that CUDA numbers the GPUs as nvidia-smi does
    env["PWD"] = str(workdir)
    ceilings = [workdir.parent]
    if policy.checkout and policy.checkout.resolve() != workdir:
        ceilings.append(policy.checkout)
    env["GIT_CEILING_DIRECTORIES"] = ":".join(map(str, ceilings))
    if Path(hugging_face_home(), "token") not in (*policy.readable, *policy.writable):
        # Its library copes with an empty token file, but not with one that it may not read.
        env.setdefault("HF_TOKEN_PATH", os.devnull)
    if any(os.path.exists(f"{source}/pyvenv.cfg") for source in policy.links.values()):
        env["UV_NO_SYNC"] = "1"
    if path := _python_path(policy, workdir, origins):
        env["PYTHONPATH"] = ":".join(path)
    return env


def cache_environment(lasting: Path, private: Path) -> dict[str, str]:
    """Points compilers' caches at `lasting`, and package managers' caches at `private`.

    Package managers hard-link from their caches, so a write to a shared one would reach a read-only venv.
    """
    compilers = {name: f"{lasting}/{folder}" for name, folder in _COMPILER_CACHES.items()}
    return compilers | {name: f"{private}/{folder}" for name, folder in _PACKAGE_CACHES.items()}


def temporary_environment(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Points programs at `folder` for their temporary files, also those that ignore TMPDIR."""
    java = f'"-Djava.io.tmpdir={folder}" {env.get("JAVA_TOOL_OPTIONS", "")}'.strip()
    others = (
        name for name in ("TMP", "TEMP") if os.path.isabs(env.get(name, ""))
    )  # TEMP may be a temperature
    return dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR", *others), str(folder)) | {"JAVA_TOOL_OPTIONS": java}


@functools.cache
def is_withheld(name: str) -> bool:
    """Checks whether a variable looks like a key, or aims git at a repository."""
    return bool(_SECRET.search(name) or _GIT.match(name))


def _python_path(policy: Policy, workdir: Path, origins: Sequence[Path]) -> list[str]:
    """Returns PYTHONPATH and the folders of editable installs, redirected from the checkout to the copy."""
    roots = sorted((os.path.realpath(root) for root in (*origins, policy.checkout) if root), reverse=True)

    def in_copy(path: str) -> str | None:
        return next((with_new_prefix(path, root, str(workdir)) for root in roots if inside(path, root)), None)

    given = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    entries = [(os.path.isabs(path) and in_copy(os.path.realpath(path))) or path for path in given]
    prefixes = (*map(str, policy.links.values()), os.environ.get("VIRTUAL_ENV", sys.prefix), sys.prefix)
    for site in _site_packages(prefixes, os.environ.get("PATH", ""), os.path.expanduser("~/.local")):
        if os.path.isdir(site):
            entries += filter(None, map(in_copy, _editable_folders(site, site.stat().st_mtime_ns)))
    return list(dict.fromkeys(entries))


@functools.lru_cache(64)
def _site_packages(prefixes: tuple[str, ...], path: str, user_base: str) -> list[Path]:
    """Lists the site-packages folders of every Python that a command is likely to run."""
    pythons = filter(None, (shutil.which(name, path=path) for name in ("python", "python3")))
    on_path = [Path(python).parent.parent for python in pythons]
    behind_shims = [version for prefix in on_path for version in sorted(prefix.glob("versions/*"))]
    folders = dict.fromkeys([*map(Path, prefixes), *on_path, *behind_shims, Path(user_base)])
    return [site for folder in folders for pattern in _SITES for site in folder.glob(pattern)]


@functools.lru_cache(256)
def _editable_folders(site: Path, _changed: int) -> list[str]:
    """Lists the folders from which a site's editable installs import. `_changed` only renews the cache."""
    folders = (os.path.realpath(site / folder) for folder in _named_folders(site))
    return [folder for folder in folders if not inside(folder, os.path.realpath(site))]


def _named_folders(site: Path) -> Iterator[str]:
    for file in sorted(site.glob("*.pth")):
        yield from (
            line for line in _lines(file) if line and not line.startswith(("#", "import ", "import\t"))
        )
    for file in sorted(site.glob("_*editable*.py")):
        for module, place in _MODULE_AND_PATH.findall("\n".join(_lines(file))):
            if place.endswith(tail := "/" + module.replace(".", "/")):
                yield place.removesuffix(tail)


def _lines(file: Path) -> list[str]:
    try:
        return [line.rstrip() for line in file.read_text("utf-8-sig", "surrogateescape").splitlines()]
    except OSError:
        return []
