"""Describes Claude Code."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

from ratchet.agents.base import Exit
from ratchet.agents.clis.home import PrivateHome, is_on, read_settings, user_folder
from ratchet.agents.clis.preset import NO_RESULT, Finished, Job, Report, Started, count, lookup, objects
from ratchet.agents.models import ANTHROPIC, Tokens, listed_cost

_TOOLS = {"view": ("Read",), "search": ("Glob", "Grep"), "edit": ("Edit", "Write")}
_SECRETS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_*BASE_URL"),
    *("ANTHROPIC_AWS_*", "ANTHROPIC_FOUNDRY_*", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_CLIENT_KEY*"),
    *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_API_KEY_HELPER_*"),
)
_CLOUD_BY_SWITCH = {
    "CLAUDE_CODE_USE_BEDROCK": "aws",
    "CLAUDE_CODE_USE_MANTLE": "aws",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "aws",
    "CLAUDE_CODE_USE_VERTEX": "google",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "google",
    "CLAUDE_CODE_USE_FOUNDRY": "azure",
}
_PERSONAL = (
    "hooks",
    "enabledPlugins",
    "extraKnownMarketplaces",
    "statusLine",
    "outputStyle",
    "agent",
    "sandbox",
)
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ClaudeCode:
    program = "claude"
    cheap: str | None = "haiku"
    reports_usd = True

    def furnish(self, home: PrivateHome, job: Job) -> None:
        folder = user_folder("CLAUDE_CONFIG_DIR", "~/.claude")
        settings = read_settings(folder / "settings.json", without=_PERSONAL)
        settings["permissions"] = {"deny": lookup(settings, "permissions", "deny") or []}
        home.write("settings.json", json.dumps(settings))
        state = user_folder("CLAUDE_CONFIG_DIR", "~") / ".claude.json"
        home.write(".claude.json", json.dumps(read_settings(state, without=("projects", "mcpServers"))))
        home.lend_login(folder / ".credentials.json", ".credentials.json", refreshed=["claudeAiOauth"])
        home.allow_needed_files(folder, self.program, settings | {"permissions": None})  # those only deny
        home.pass_on(*_SECRETS)
        for switch, cloud in _CLOUD_BY_SWITCH.items():
            if is_on(lookup(settings, "env", switch) or os.environ.get(switch)):
                home.use_cloud(cloud)
        home.env |= {"CLAUDE_CONFIG_DIR": str(home.path), "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}
        if sys.platform == "darwin":  # its login is in the keychain, under a name that depends on its folder
            home.env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = os.environ.get("CLAUDE_CONFIG_DIR", "")

    def arguments(self, job: Job, usd: float | None, session: str | None) -> list[str]:
        tools = [name for tool, names in _TOOLS.items() if tool in job.task.tools for name in names]
        allowed = [*tools, *(f"Bash({command})" for command in job.commands)]
        return [
            *("-p", "--output-format", "stream-json", "--verbose", "--strict-mcp-config"),
            *("--max-turns", str(1 if session else job.task.steps)),
            *("--tools", ",".join([*tools, "Bash"] if job.commands else tools)),
            *(("--allowedTools", *allowed) if allowed else ()),
            *(("--add-dir", *map(str, job.folders)) if job.folders else ()),
            *(("--permission-mode", "acceptEdits") if "edit" in job.task.tools else ()),
            *(("--max-budget-usd", f"{usd:.4f}") if usd is not None else ()),
            *(("--model", job.model) if job.model else ()),
            *(("--effort", job.effort) if job.effort else ()),
            *(("--resume", session) if session else ()),
        ]

    def reader(self, home: Path) -> "ClaudeReader":
        return ClaudeReader()


class ClaudeReader:
    def __init__(self) -> None:
        self._result: Mapping[str, Any] = {}
        self._retry: Mapping[str, Any] = {}  # while it waits to ask again
        self._tokens: dict[str, Tokens] = {}  # by the id of each reply
        self._model = ""
        self._session: str | None = None
        self._resets_at: float | None = None

    def read(self, event: Mapping[str, Any]) -> Iterator[Started | Finished]:
        self._session = event.get("session_id") or self._session
        if event.get("type") == "result":
            self._result = event
        elif event.get("subtype") == "api_retry":
            self._retry = event
        elif lookup(event, "rate_limit_info", "status") == "rejected":
            self._resets_at = count(event, "rate_limit_info", "resetsAt") or None
        elif event.get("type") == "assistant":
            self._note_reply(event.get("message"))
        for block in objects(lookup(event, "message", "content")):
            if block.get("type") == "tool_use":
                name, request = str(block.get("name")), lookup(event, "message", "id")
                yield Started(
                    str(block.get("id")), name, block.get("input") or {}, name in _TOOLS["edit"], request
                )
            elif block.get("type") == "tool_result":
                content = block.get("content")
                parts = (
                    [content] if isinstance(content, str) else [p.get("text", "") for p in objects(content)]
                )
                yield Finished(str(block.get("tool_use_id")), "\n".join(parts), bool(block.get("is_error")))

    def report(self, exit: Exit) -> Report:
        if not (result := self._result):
            return self._without_result()
        text, usage = str(result.get("result") or ""), result.get("usage")
        error = text or str(result.get("errors") or result.get("subtype"))
        return Report(
            text,
            error if result.get("is_error") else None,
            count(result, "api_error_status") or None,
            self._resets_at,
            _usd(result),
            Tokens(*(count(usage, name) for name in _COUNTS)) if usage else None,
            count(result, "num_turns") or 1,
            self._session,
            out_of_steps=result.get("subtype") == "error_max_turns",
            out_of_money=result.get("subtype") == "error_max_budget_usd",
        )

    def _note_reply(self, message: object) -> None:
        """A reply is printed block by block, and before its output is counted, so that is judged by its length."""
        id, self._model, self._retry = lookup(message, "id"), str(lookup(message, "model")), {}
        fresh, _, read, written = (count(message, "usage", name) for name in _COUNTS)
        output = self._tokens.get(id, Tokens()).output + len(str(lookup(message, "content"))) // 3
        self._tokens[id] = Tokens(fresh, output, read, written)

    def _without_result(self) -> Report:
        """Describe a launch that was ended. Its cost is estimated, at the default model's price if need be."""
        tokens, usd = None, None
        if self._tokens:
            tokens = Tokens(*map(sum, zip(*map(astuple, self._tokens.values()), strict=True)))
            usd = listed_cost(ANTHROPIC, self._model, tokens) or listed_cost(
                ANTHROPIC, ANTHROPIC.strong, tokens
            )
        status = count(self._retry, "error_status") or None
        error = f"API Error: {status or 'connection failed'}" if self._retry else NO_RESULT
        return Report("", error, status, self._resets_at, usd, tokens, session=self._session)


def _usd(result: Mapping[str, Any]) -> float | None:
    """Return the cost of this launch alone. After a resumption, the total may include the launch before."""
    costs = [model.get("costUSD") for model in objects(result.get("model_usage_since_last_result"))]
    known = [
        usd for usd in costs or [result.get("total_cost_usd")] if isinstance(usd, int | float) and usd >= 0
    ]
    return float(sum(known)) if known else None
