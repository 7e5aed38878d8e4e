"""Works out what a command may reach, as one table of real paths that each level enforces in its own way."""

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
# The manual's systemd unit reads its keys from ratchet.env.
_KEYS_IN_CONFIG = """
    anthropic claude gh hub glab-cli gcloud github-copilot git/credentials rclone kaggle op ratchet.env
"""
_KEY_VARIABLES = """
    ANTHROPIC_CONFIG_DIR CLAUDE_CONFIG_DIR CODEX_HOME GH_CONFIG_DIR CLOUDSDK_CONFIG DOCKER_CONFIG KUBECONFIG
    GNUPGHOME NETRC AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS HF_TOKEN_PATH RAY_AUTH_TOKEN_PATH
    CLAUDE_SECURESTORAGE_CONFIG_DIR
"""
_JETSON = ("nvmap", "nvhost", "nvgpu", "nvsciipc", "host1x")
_GPUS = ("nvidia", "dri", "kfd", "dxg", "accel", "infiniband", *_JETSON)


class Level(StrEnum):
    """Names the ways to confine a command, the strongest first."""

    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    SEATBELT = "seatbelt"
    NONE = "none"


@dataclass(frozen=True)
class Policy:
    """Says which paths a command may read and write, and whether it has the network.

    The copy is writable, the checkout and the user's keys are denied, and all else is readable. A grant is
    a path in `links`, `writable` or `readable`. The most specific path wins. On a tie `denied` beats a grant,
    and a grant beats the list of keys.
    """

    copy: Path
    checkout: Path | None
    links: Mapping[str, Path] = field(default_factory=dict)
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    denied: tuple[Path, ...] = ()
    network: bool = False
    read_only: bool = False  # the copy may only be read
    keychain: bool = False  # it may use macOS's keychain, where a coding CLI has its login


def rules(policy: Policy, private: Iterable[str] = ()) -> Rules:
    """Maps real paths to their access. `private` names more paths to treat like keys.

    It is called for each command, so that a key made during the run is denied too.
    """
    table: Rules = {"/": "read"}
    table |= dict.fromkeys(_existing_real_paths([*_key_paths(), *private]), "deny")
    table |= dict.fromkeys(
        _existing_real_paths(trusted_grants([*policy.readable, *policy.links.values()], policy)), "read"
    )
    table |= dict.fromkeys(_existing_real_paths(trusted_grants(policy.writable, policy)), "write")
    table |= dict.fromkeys(_existing_real_paths(filter(None, [*policy.denied, policy.checkout])), "deny")
    table[os.path.realpath(policy.copy)] = "read" if policy.read_only else "write"
    return dict(sorted(table.items()))


def access(table: Rules, path: str) -> Access:
    """Returns the access of the most specific rule that covers the path."""
    while path not in table:
        path = os.path.dirname(path)
    return table[path]


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def with_new_prefix(path: str, folder: str, to: str) -> str:
    """Returns where `path`, which is inside `folder`, would be if that folder were at `to`."""
    return to + path[len(folder) :]


def trusted_grants(grants: Iterable[Path], policy: Policy) -> list[str]:
    """Drops each grant whose path crosses a symlink in a writable folder, which a candidate may have made."""
    folders = [str(folder) for folder in (policy.copy, *policy.writable)]
    return [
        path
        for path in map(str, grants)
        if all(
            os.path.realpath(path) == with_new_prefix(path, folder, os.path.realpath(folder))
            for folder in folders
            if path != folder and inside(path, folder)
        )
    ]


def gpu_devices() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if name.startswith(_GPUS)]


def hugging_face_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("HF_HOME") or f"{cache}/huggingface"


def _key_paths() -> list[str]:
    """Lists the files and folders in which well-known programs keep the user's credentials."""
    home = os.path.expanduser("~")
    present = os.listdir(home) if os.access(home, os.R_OK) and os.path.isdir(home) else []
    configs = {f"{home}/.config", os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    hubs = {f"{home}/.cache/huggingface", hugging_face_home()}
    return [
        *(f"{home}/{name}" for name in _KEYS_IN_HOME.split()),
        *(f"{home}/{name}" for name in present if name.startswith(".claude.")),
        *(f"{config}/{name}" for config in configs for name in _KEYS_IN_CONFIG.split()),
        *(f"{hub}/{name}" for hub in hubs for name in ("token", "stored_tokens")),
        *([f"{gemini}/.gemini"] if (gemini := os.environ.get("GEMINI_CLI_HOME")) else []),
        *(path for name in _KEY_VARIABLES.split() for path in os.environ.get(name, "").split(":")),
    ]


def _existing_real_paths(paths: Iterable[str | Path]) -> list[str]:
    found = (os.path.realpath(path) for path in paths if os.access(path, os.F_OK))
    return [path for path in found if path != os.devnull]
