"""Describes Codex."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from ratchet.agents.base import Exit
from ratchet.agents.clis.home import PrivateHome, read_settings, user_folder
from ratchet.agents.clis.preset import NO_RESULT, Finished, Job, Report, Started, count, lookup, objects
from ratchet.agents.models import Tokens

_PERSONAL = (
    *(
        "mcp_servers",
        "projects",
        "hooks",
        "notify",
        "plugins",
        "marketplaces",
        "skills",
        "agents",
        "memories",
    ),
    *("developer_instructions", "model_instructions_file", "default_permissions", "sqlite_home", "log_dir"),
)
# With plugins on, it would download their catalogue into every turn's new home.
_FEATURES_OFF = dict.fromkeys(("plugins", "apps", "memories", "daemon_auto_start"), False)
_NOT_TOOLS = ("agent_message", "reasoning", "error", "todo_list")


class Codex:
    program = "codex"
    cheap: str | None = None
    reports_usd = False

    def furnish(self, home: PrivateHome, job: Job) -> None:
        folder = user_folder("CODEX_HOME", "~/.codex")
        settings = read_settings(folder / "config.toml", without=_PERSONAL)
        settings |= {"approval_policy": "never", "features": settings.get("features", {}) | _FEATURES_OFF}
        if job.effort:
            settings["model_reasoning_effort"] = job.effort
        if catalogue := settings.get("model_catalog_json"):
            settings["model_catalog_json"] = str(folder / Path(catalogue).expanduser())
        home.write("config.toml", tomli_w.dumps(settings))
        home.copy(folder / ".env", ".env")
        home.lend_login(folder / "auth.json", "auth.json", refreshed=["tokens", "last_refresh"])
        home.allow_needed_files(folder, self.program, settings)
        home.pass_on("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_*_URL_OVERRIDE")
        name = str(settings.get("model_provider"))
        provider = lookup(settings, "model_providers", name) or {}
        home.pass_on(provider.get("env_key", ""), *provider.get("env_http_headers", {}).values())
        if "bedrock" in name or "aws" in provider:
            home.use_cloud("aws")
        home.env["CODEX_HOME"] = str(home.path)

    def arguments(self, job: Job, usd: float | None, session: str | None) -> list[str]:
        # Its own sandbox cannot start inside ratchet's, which then does that job.
        own = "workspace-write" if "edit" in job.task.tools or job.commands else "read-only"
        return [
            *("exec", "--json", "--sandbox", "danger-full-access" if job.confined else own),
            *(("--model", job.model) if job.model else ()),
            *(("resume", session, "-") if session else ()),
        ]

    def reader(self, home: Path) -> "_Reader":
        return _Reader(home)


class _Reader:
    def __init__(self, home: Path) -> None:
        self._home, self._counted = home, _saved_usage(home)  # that of an earlier launch
        self._end: Mapping[str, Any] = {}  # the latest event that says how the turn stands
        self._text = ""
        self._session: str | None = None
        self._started: set[str] = set()

    def read(self, event: Mapping[str, Any]) -> Iterator[Started | Finished]:
        self._session = event.get("thread_id") or self._session
        if event.get("type") in ("turn.completed", "turn.failed", "error"):
            self._end = event
        if not isinstance(item := event.get("item"), dict):
            return
        if item.get("type") != "error" and self._end.get("type") == "error":
            self._end = {}  # it has reconnected
        if item.get("type") == "agent_message":
            self._text = str(item.get("text") or "")
        if item.get("type") in _NOT_TOOLS:
            return
        if (id := str(item.get("id"))) not in self._started:
            self._started.add(id)
            yield _started(id, item)
        if event.get("type") == "item.completed":
            failed = item.get("status") in ("failed", "declined")
            yield Finished(id, str(item.get("aggregated_output") or ""), failed)

    def report(self, exit: Exit) -> Report:
        if self._end.get("type") != "turn.completed":
            error = str(lookup(self._end, "error", "message") or self._end.get("message") or NO_RESULT)
            status = re.search(r"\bstatus:? (\d{3})\b", error)
            usage = _saved_usage(self._home)
            tokens = self._new_tokens(usage) if usage or exit.stopped else None
            return Report("", error, int(status[1]) if status else None, tokens=tokens, session=self._session)
        usage = self._end.get("usage")
        return Report(self._text, tokens=self._new_tokens(usage) if usage else None, session=self._session)

    def _new_tokens(self, usage: object) -> Tokens:
        """Return this launch's share of a usage, which counts the whole conversation."""
        total, output, read, written = (
            max(count(usage, f"{name}_tokens") - count(self._counted, f"{name}_tokens"), 0)
            for name in ("input", "output", "cached_input", "cache_write_input")
        )
        return Tokens(total - read - written, output, read, written)


def _saved_usage(home: Path) -> object:
    """Return the tokens so far from the session that it saves as it goes, or None if that has none."""
    usage = None
    for path in home.glob("sessions/**/*.jsonl"):
        if path.is_file() and not path.is_symlink():
            with suppress(OSError), path.open(encoding="utf-8", errors="replace") as lines:
                for line in filter(lambda line: '"total_token_usage"' in line, lines):
                    with suppress(ValueError):
                        usage = lookup(json.loads(line), "payload", "info", "total_token_usage") or usage
    return usage


def _started(id: str, item: Mapping[str, Any]) -> Started:
    if item.get("type") == "command_execution":
        command = re.sub(r"""(?s)^\S*sh -l?c (['"]?)(.*)\1$""", r"\2", str(item.get("command")))
        return Started(id, "shell", {"command": command})
    if item.get("type") == "file_change":
        paths = " ".join(str(change.get("path")) for change in objects(item.get("changes")))
        # It does not print the patch. The id keeps two edits of a file from looking like a repeat.
        return Started(id, "apply_patch", {"path": paths, "id": id}, edits=True)
    arguments = {key: value for key, value in item.items() if key not in ("id", "type", "status")}
    return Started(id, str(item.get("type")), arguments)
