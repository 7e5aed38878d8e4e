import os

import pytest

from ratchet import sandbox
from tests.lab import Lab

SLOWEST = (
    "test_slots_cluster",
    "test_faults",
)  # they go first, so that none is left to run alone


def pytest_xdist_auto_num_workers():
    """Two for each core, since the tests often wait for a process."""
    return 2 * (os.cpu_count() or 1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test at another level than the machine's default is long, unless `each_level` asks for a confining one."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST)
    default = next(level for level in sandbox.Level if sandbox.works(level))
    for item in items:
        level = item.callspec.params.get("level") if hasattr(item, "callspec") else None
        wanted = level == default or (level != "none" and item.get_closest_marker("each_level"))
        if isinstance(level, sandbox.Level) and not wanted:
            item.add_marker(pytest.mark.long)


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch, tmp_path_factory):
    """No test can find credentials, a proxy, or the git settings of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path_factory.getbasetemp() / "no-credentials"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("RATCHET_TEST_LAB", str(tmp_path))
    made = Lab(tmp_path)
    made.script()
    yield made
    made.close()


@pytest.fixture(params=list(sandbox.Level), ids=str)
def level(request):
    """Each level of confinement that works on this machine."""
    if not sandbox.works(request.param):
        pytest.skip(f"{request.param} does not work here")
    return request.param
