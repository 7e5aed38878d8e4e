"""What several slots may do to the near misses at once, on a real database with no repository."""

from unittest import mock

import pytest

from ratchet.experiment.bundles import Bundler
from ratchet.experiment.near_misses import NearMisses
from ratchet.experiment.pruning import BundlePruner
from ratchet.experiment.tracing import FailureTracer
from ratchet.records import Failure, Outcome
from ratchet.services.branch import Version
from ratchet.store.rows import ExperimentRow
from tests.bookkeeping import Services


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as services:
        yield services


@pytest.fixture
def ledger():
    return mock.Mock()


@pytest.fixture
def near_misses(services, ledger):
    """Experiments 1 and 2 wait for a proof."""
    for id in (1, 2):
        services.journal.begin(ExperimentRow(run="r", id=id, tree=f"tree {id}"))
        services.journal.add_near_miss(id)
        services.journal.finish(id, Outcome.DISCARDED, "", near_miss=True)
    unused = mock.Mock()
    return NearMisses(
        services.store, services.journal, unused, unused, ledger, services.budget, unused, unused
    )


def test_the_values_of_a_bundle_in_its_proof_are_forgotten_only_by_that_bundle(services, near_misses, ledger):
    services.journal.begin(ExperimentRow(run="r", id=3, tree="tree 2", parts=[1, 2]))
    near_misses.forget_values("tree 2", released_by=4)
    ledger.forget.assert_not_called()
    near_misses.forget_values("tree 2", released_by=3)
    ledger.forget.assert_called_once_with("tree 2")


def test_a_bundle_is_made_on_a_best_that_was_kept_while_it_was_being_considered(services):
    branch, near_misses = mock.Mock(), mock.Mock(waiting=list)
    branch.best_and_near_misses.return_value = ("old", [])

    def keep_and_list():
        branch.best_and_near_misses.return_value = ("new", [])
        return []

    bundler = Bundler(services.store, mock.Mock(unfinished=keep_and_list), near_misses)
    near_misses.combine.return_value = ((), [])
    bundler.build_if_due(branch, mock.Mock(bundle_due=True))
    near_misses.combine.assert_called_once_with([], "new")


def test_a_bundle_that_is_resumed_after_its_review_is_not_taken_apart_again(services, near_misses):
    services.journal.begin(ExperimentRow(run="r", id=3, parts=[1, 2]))
    bundler = Bundler(services.store, services.journal, mock.Mock(measuring_is_cheap=True))
    pruner = BundlePruner(mock.Mock(experiment=3), bundler, None, mock.Mock(has_begun=False))
    with mock.patch.object(Bundler, "all_made_on_branch", return_value=True):
        assert pruner.applies()
        services.journal.update(3, reached_review=True)
        assert not pruner.applies()


@pytest.mark.parametrize("dropped_elsewhere", [(), (2,)])
@pytest.mark.parametrize("made_by", [2, 3], ids=["the guess", "a bundle"])
def test_only_the_near_miss_at_fault_is_dropped(services, near_misses, dropped_elsewhere, made_by):
    def version(id, tree):
        return Version(id, mock.Mock(tree=tree))

    def measure(activity, slot, version, *_, **__):
        return Failure(Outcome.CRASHED, "it fails") if 2 in version.commit.tree else 1.0

    services.journal.begin(ExperimentRow(run="r", id=3, parts=[1, 2]))
    evaluator = mock.Mock(journal=services.journal, measure=measure)
    near_misses.best_with = lambda parts: version(parts[-1].id, [part.id for part in parts])
    tracer = FailureTracer(None, evaluator, mock.Mock(), near_misses, services.store)
    near_misses.drop(dropped_elsewhere)
    assert tracer.drop_failing_near_misses(version(made_by, [1, 2]), None, 0, checks=False)
    assert services.journal.run.near_misses == [1]
