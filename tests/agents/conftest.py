import pytest

from tests.workspaces import AgentContext, Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def context():
    return AgentContext()
