"""A coding CLI's private home: what it is given, and how a refreshed login gets back to the user."""

import errno
import json
import os
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from ratchet.agents.clis import PRESETS
from ratchet.agents.clis.home import PrivateHome
from ratchet.agents.clis.logins import Logins
from ratchet.agents.clis.preset import Job
from ratchet.errors import Blocked
from ratchet.sandbox.policy import Policy, access, rules
from tests.workspaces import task

OLD = {"tokens": {"access_token": "a1", "refresh_token": "r1", "account_id": "me"}, "OPENAI_API_KEY": None}
NEW = OLD | {"tokens": OLD["tokens"] | {"access_token": "a2", "refresh_token": "r2"}}
KEYS = ("AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CLIENT_SECRET", "GATEWAY_KEY")
# Those of a CLI from which ratchet was started.
KEYS += ("CLAUDE_CODE_SESSION_ACCESS_TOKEN", "GEMINI_CLI_IDE_AUTH_TOKEN", "CODEX_OTHER_TOKEN")


@pytest.fixture
def user(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CLAUDE", "CODEX", "GEMINI", "GOOGLE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def login(user):
    return put(user / ".codex/auth.json", OLD)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def get(path):
    return json.loads(path.read_text())


def furnish(home, preset="codex"):
    PRESETS[preset].furnish(home, Job(task(), None, None, (), (), True))
    return home.path / "auth.json"


def test_a_refresh_is_saved_and_passed_to_the_other_turns(tmp_path, login):
    logins = Logins()
    with PrivateHome(tmp_path / "a", logins) as first, PrivateHome(tmp_path / "b", logins) as second:
        mine, theirs = furnish(first), furnish(second)
        put(login, OLD | {"other": 1})
        put(mine, NEW | {"OPENAI_API_KEY": "planted"})
        second.share_logins()
        assert get(login) == get(theirs) == NEW | {"other": 1}
        assert second.login_was_replaced and not first.login_was_replaced
    assert get(login) == NEW | {"other": 1} and login.stat().st_mode & 0o777 == 0o600
    assert os.listdir(login.parent) == ["auth.json"] and not first.path.exists()


def test_of_many_daemons_that_refresh_at_once_one_wins_whole(tmp_path, login):
    homes = [PrivateHome(tmp_path / str(n), Logins()).__enter__() for n in range(8)]
    for n, home in enumerate(homes):
        put(
            furnish(home),
            OLD | {"tokens": OLD["tokens"] | {"access_token": f"a{n}x", "refresh_token": f"r{n}x"}},
        )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(PrivateHome.share_logins, homes))
    (winner,) = [n for n, home in enumerate(homes) if not home.login_was_replaced]
    assert get(login)["tokens"]["refresh_token"] == f"r{winner}x"
    assert all(get(home.path / "auth.json") == get(login) for home in homes)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda copy: put(copy, '{"tokens": {"acc'),
        lambda copy: put(copy, "[]"),
        lambda copy: put(copy, {"tokens": None}),
        lambda copy: put(copy, {"tokens": NEW["tokens"] | {"refresh_token": ""}}),
        lambda copy: put(copy, {"tokens": NEW["tokens"] | {"account_id": "another"}}),
        lambda copy: copy.unlink(),
        lambda copy: (copy.unlink(), os.mkfifo(copy)),
        lambda copy: (copy.unlink(), copy.symlink_to(put(copy.with_name("elsewhere"), NEW))),
    ],
)
def test_what_is_no_refresh_is_not_saved(tmp_path, login, spoil):
    before = login.read_bytes()
    with PrivateHome(tmp_path / "a", Logins()) as home:
        spoil(furnish(home))
    assert login.read_bytes() == before


def test_the_users_own_login_or_logout_wins(tmp_path, login):
    own = OLD | {"tokens": OLD["tokens"] | {"refresh_token": "their own"}}
    with PrivateHome(tmp_path / "a", Logins()) as home:
        put(furnish(home), NEW)
        put(login, own)
    assert get(login) == own
    with PrivateHome(tmp_path / "a", Logins()) as home:
        put(furnish(home), NEW)
        login.unlink()
    assert not login.exists()


@pytest.mark.parametrize(
    ("preset", "name", "old", "new"),
    [
        ("claude-code", ".claude/.credentials.json", *({"claudeAiOauth": {"accessToken": t}} for t in "ab")),
        ("gemini", ".gemini/oauth_creds.json", *({"access_token": t, "refresh_token": "r"} for t in "ab")),
    ],
)
def test_each_clis_login_is_saved(tmp_path, user, preset, name, old, new):
    login = put(user / name, old)
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home, preset)
        put(next(home.path.rglob(login.name)), new)
    assert get(login) == new


@pytest.mark.parametrize(
    ("preset", "name", "settings", "key", "folder"),
    [
        *((preset, "nothing", "", None, None) for preset in PRESETS),
        ("claude-code", ".claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, KEYS[0], ".aws"),
        ("claude-code", ".claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}}, None, None),
        (
            "claude-code",
            ".claude/settings.json",
            {"env": {"CLAUDE_CODE_USE_VERTEX": 1}},
            KEYS[1],
            ".config/gcloud",
        ),
        (
            "claude-code",
            ".claude/settings.json",
            {"env": {"CLAUDE_CODE_USE_FOUNDRY": "true"}},
            KEYS[2],
            ".azure",
        ),
        ("codex", ".codex/config.toml", 'model_provider = "amazon-bedrock"', KEYS[0], ".aws"),
        (
            "codex",
            ".codex/config.toml",
            'model_provider = "g"\nmodel_providers.g.env_key = "GATEWAY_KEY"',
            KEYS[3],
            None,
        ),
        ("codex", ".codex/config.toml", 'model_providers.unused.env_key = "GATEWAY_KEY"', None, None),
        (
            "gemini",
            ".gemini/settings.json",
            '// mine\n{"security": {"auth": {"selectedType": "vertex-ai"}}, /* and */ "url": "http://a"}',
            KEYS[1],
            ".config/gcloud",
        ),
    ],
)
def test_a_provider_gets_its_credentials_only_when_it_is_used(
    tmp_path, user, monkeypatch, preset, name, settings, key, folder
):
    for variable in KEYS:
        monkeypatch.setenv(variable, "/made-up")
    put(user / name, settings)
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home, preset)
    assert home.secrets & set(KEYS) == {key} - {None}
    assert [path for path in home.readable if user in path.parents] == ([user / folder] if folder else [])


def test_settings_arrive_without_what_acts_or_remembers(tmp_path, user, monkeypatch):
    put(user / ".codex/config.toml", 'model = "m"\nnotify = ["say"]\n[mcp_servers.a]\ncommand = "a"\n')
    put(user / ".codex/packages/1/codex", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(user / ".codex/packages/1"))
    put(user / ".claude.json", {"oauthAccount": {"id": 1}, "projects": {"/a": {}}})
    put(
        user / ".claude/settings.json", {"hooks": {}, "permissions": {"allow": ["Bash"], "deny": ["Read(x)"]}}
    )
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home), furnish(home, "claude-code")
        assert tomllib.loads((home.path / "config.toml").read_text()).keys() == {
            "model",
            "approval_policy",
            "features",
        }
        assert get(home.path / ".claude.json") == {"oauthAccount": {"id": 1}}
        assert get(home.path / "settings.json") == {"permissions": {"deny": ["Read(x)"]}}
        assert home.readable == [user / ".codex/packages"] * 2


def test_broken_settings_are_named(tmp_path, user):
    put(user / ".codex/config.toml", "model = ")
    with (
        pytest.raises(Blocked, match=r"config\.toml cannot be read"),
        PrivateHome(tmp_path / "a", Logins()) as home,
    ):
        furnish(home)


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("GEMINI_CLI_HOME", ".gemini/oauth_creds.json"),
        ("CODEX_HOME", "auth.json"),
        ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ],
)
def test_a_step_cannot_read_a_login_that_was_moved(tmp_path, user, monkeypatch, variable, name):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    login = put(tmp_path / "moved" / name, OLD)
    assert access(rules(Policy(tmp_path / "copy", None)), str(login)) == "deny"


def test_a_login_that_cannot_be_replaced_is_written_in_place_or_else_blocks(tmp_path, login, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(os, "replace", refuse)
    with PrivateHome(tmp_path / "a", Logins()) as home:
        put(furnish(home), NEW)
    assert get(login) == NEW
    monkeypatch.setattr("ratchet.agents.clis.logins._write_in_place", refuse)
    with pytest.raises(Blocked, match="could not be saved"), PrivateHome(tmp_path / "a", Logins()) as home:
        put(furnish(home), OLD)
    assert get(login) == NEW and not home.path.exists()


@pytest.mark.parametrize(
    ("expiry", "saved"), [({}, False), ({"expiresAt": 4}, False), ({"expiresAt": 6}, True)]
)
def test_a_login_that_a_check_made_up_is_not_saved(tmp_path, user, expiry, saved):
    old, new = {"accessToken": "real", "expiresAt": 5}, {"accessToken": "test", **expiry}
    login = put(user / ".claude/.credentials.json", {"claudeAiOauth": old})
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home, "claude-code")
        put(home.path / login.name, {"claudeAiOauth": new})
    assert get(login)["claudeAiOauth"] == (new if saved else old)


def test_a_replaced_login_excuses_only_the_launch_that_met_it(tmp_path, login):
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home)
        put(login, NEW)
        home.share_logins()
        assert home.login_was_replaced
        home.begin_launch()
        assert not home.login_was_replaced


def test_a_file_that_the_user_denies_is_not_made_readable(tmp_path, user):
    put(user / ".claude/history.jsonl", "private")
    put(user / ".claude/settings.json", {"permissions": {"deny": ["Read(~/.claude/history.jsonl)"]}})
    with PrivateHome(tmp_path / "a", Logins()) as home:
        furnish(home, "claude-code")
    assert user / ".claude/history.jsonl" not in home.readable
