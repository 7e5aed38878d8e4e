"""What a process may reach, as one table of real paths that every level enforces in its own way."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

Access = Literal["deny", "read", "write"]
Rules = dict[str, Access]

_KEYS_IN_HOME = """
    .ssh .gnupg .aws .azure .oci .kube .docker .netrc .git-credentials .pypirc .npmrc .pgpass .my.cnf
    .s3cfg .boto .vault-token .password-store .kaggle .modal.toml .databrickscfg .cargo/credentials
    .cargo/credentials.toml .gem/credentials .terraform.d/credentials.tfrc.json .huggingface/token
    .local/share/keyrings .local/share/uv/credentials .ray .anthropic .claude .codex .gemini
"""
_KEYS_IN_CONFIG = "anthropic claude gh hub glab-cli gcloud github-copilot git/credentials rclone kaggle op"
_KEY_VARIABLES = """
    ANTHROPIC_CONFIG_DIR CLAUDE_CONFIG_DIR CODEX_HOME GH_CONFIG_DIR CLOUDSDK_CONFIG DOCKER_CONFIG KUBECONFIG
    GNUPGHOME NETRC AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS HF_TOKEN_PATH RAY_AUTH_TOKEN_PATH
"""
_GPUS = ("nvidia", "dri", "kfd", "dxg", "accel", "infiniband")


class Level(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    SEATBELT = "seatbelt"
    NONE = "none"


@dataclass(frozen=True)
class Policy:
    """The copy is writable, the checkout and the user's keys are denied, and all else is readable.

    The most specific path wins. On a tie `denied` beats a grant, and a grant beats the list of keys.
    """

    copy: Path
    checkout: Path | None
    links: Mapping[str, Path] = field(default_factory=dict)
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    denied: tuple[Path, ...] = ()
    network: bool = False


def rules(policy: Policy, private: Iterable[str] = ()) -> Rules:
    """Worked out for each launch, so that a key made during the night is denied too."""
    table: Rules = {"/": "read"}
    table |= dict.fromkeys(_real([*_keys(), *private]), "deny")
    table |= dict.fromkeys(_real(unbent([*policy.readable, *policy.links.values()], policy)), "read")
    table |= dict.fromkeys(_real(unbent(policy.writable, policy)), "write")
    table |= dict.fromkeys(_real(filter(None, [*policy.denied, policy.checkout])), "deny")
    table[os.path.realpath(policy.copy)] = "write"
    return dict(sorted(table.items()))


def access(table: Rules, path: str) -> Access:
    while path not in table:
        path = os.path.dirname(path)
    return table[path]


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def moved(path: str, folder: str, to: str) -> str:
    return to + path[len(folder) :]


def unbent(grants: Iterable[Path], policy: Policy) -> list[str]:
    """Leaves out a grant that passes a symlink in a writable folder: a candidate may have put it there."""
    folders = [str(folder) for folder in (policy.copy, *policy.writable)]
    return [
        path
        for path in map(str, grants)
        if all(
            os.path.realpath(path) == moved(path, folder, os.path.realpath(folder))
            for folder in folders
            if path != folder and inside(path, folder)
        )
    ]


def gpus() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if name.startswith(_GPUS)]


def hugging_face_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("HF_HOME") or f"{cache}/huggingface"


def _keys() -> list[str]:
    home = os.path.expanduser("~")
    present = os.listdir(home) if os.access(home, os.R_OK) and os.path.isdir(home) else []
    configs = {f"{home}/.config", os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    hubs = {f"{home}/.cache/huggingface", hugging_face_home()}
    return [
        *(f"{home}/{name}" for name in _KEYS_IN_HOME.split()),
        *(f"{home}/{name}" for name in present if name.startswith(".claude.")),
        *(f"{config}/{name}" for config in configs for name in _KEYS_IN_CONFIG.split()),
        *(f"{hub}/{name}" for hub in hubs for name in ("token", "stored_tokens")),
        *(path for name in _KEY_VARIABLES.split() for path in os.environ.get(name, "").split(":")),
    ]


def _real(paths: Iterable[str | Path]) -> list[str]:
    found = (os.path.realpath(path) for path in paths if os.access(path, os.F_OK))
    return [path for path in found if path != os.devnull]
