"""The head, the prover and the proofs together, on a simulated machine whose gains are known. Higher is better."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.simulation import Machine, Night, ids_of, version
from ratchet.judge import Answer
from ratchet.proof.pairs import FreshPairs
from ratchet.search.head import Promising


def night(gains, *, sd=1.0, seconds=300, works=lambda ids: True, fits=lambda id, onto: True, **settings):
    """The baseline scatters by `sd`. Nothing else does, so that each test decides what is clear and what is faint."""
    edges = iter([-sd, sd, 0])

    def evaluate(ids, seed, slot):
        return sum(gains[id] for id in ids) + next(edges, 0) if works(ids) else None

    return Night(Machine(evaluate, seconds, fits=fits), 0, **settings)


def looking(made, **looks):
    """Puts changes into the head, as in `_1=9` for change 1 with a gain of nine standard errors."""
    for name, gain in looks.items():
        parent, id = made.head.version, int(name[1:])
        assert made.head.add(Promising(id, 0, gain, 1), parent, version((*ids_of(parent), id)))
    return made.finish()


def fates(made):
    return ids_of(made.best), made.head.ids, made.dropped


def test_a_faint_change_does_not_ride_on_a_clear_one():
    assert fates(looking(night({1: 0, 2: 9, 3: -0.1, 4: 9}), _1=1, _2=9, _3=1, _4=9)) == ((2, 4), [], [1, 3])


def test_faint_changes_are_kept_if_they_add_up_and_stay_promising_if_that_is_open():
    assert fates(looking(night({1: 9, 2: 3, 3: 3}), _1=9, _2=1, _3=1)) == ((1, 2, 3), [], [])
    assert fates(looking(night({1: 9, 2: 0.1, 3: 0.1}), _1=9, _2=1, _3=1)) == ((1,), [2, 3], [])


@pytest.mark.parametrize("how", ["fits", "works"])
def test_a_clear_change_takes_along_only_the_faint_ones_that_it_needs(how):
    """5 needs 3, which needs 1."""
    needs = {5: 3, 3: 1}
    conditions = {
        "fits": lambda id, onto: needs.get(id) in (None, *onto),
        "works": lambda ids: all(needs.get(id) in (None, *ids) for id in ids),
    }
    made = night(Counter({5: 9}), **{how: conditions[how]})
    assert fates(looking(made, _1=1, _2=1, _3=1, _4=1, _5=9)) == ((1, 3, 5), [], [2, 4])


def test_a_clear_change_that_gains_only_with_a_faint_one_is_not_lost():
    edges = iter([-1, 1, 0])
    made = Night(Machine(lambda ids, *_: 9 * (len(ids) == 2) + next(edges, 0)), 0)
    assert fates(looking(made, _1=1, _2=9)) == ((1, 2), [], [])


def test_only_the_change_that_fails_is_dropped():
    made = night({1: 9, 2: 9, 3: 9}, works=lambda ids: 2 not in ids)
    assert fates(looking(made, _1=9, _2=9, _3=9)) == ((1, 3), [], [2])


def test_one_passing_crash_does_not_cost_the_proof():
    crashes = iter([True])
    made = night({1: 9}, works=lambda ids: not (ids and next(crashes, False)))
    assert fates(looking(made, _1=9)) == ((1,), [], [])


def test_the_holdout_drops_a_faint_change_that_hurts_it_and_not_the_one_after():
    made, there = night({1: 0.1, 2: 9}), {1: -40, 2: 9}
    settings = made.settings
    steps = settings.evaluate.model_copy(update={"holdout": True})
    made.prover = replace(made.prover, settings=settings.model_copy(update={"evaluate": steps}))

    def holdout_pairs(parent, candidate):
        return FreshPairs(night(there), parent, candidate, "maximize", True)

    made.holdout_pairs = holdout_pairs
    assert fates(looking(made, _1=1, _2=1)) == ((2,), [], [1])


def test_dropping_a_change_drops_what_was_built_on_it():
    made = night({1: 0.1, 2: 0.1, 3: 0.1}, fits=lambda id, onto: id != 3 or 1 in onto)
    looking(made, _1=1, _2=1, _3=1).head.drop([1], "")
    assert fates(made) == ((), [2], [1, 3]) and ids_of(made.head.version) == (2,)


def test_an_undecided_group_is_not_tried_again_until_it_changes():
    made = looking(night({1: 0.3}), _1=1)
    spent = made.spent
    assert (made.finish().spent, made.head.ids) == (spent, [1])


def test_a_group_whose_proof_the_budget_cut_short_is_taken_up_again():
    made = looking(night({1: 2.5}, budget=9), _1=1)
    assert fates(made) == ((), [1], [])
    made.budget = 100
    assert fates(made.finish()) == ((1,), [], [])


def test_a_faint_change_that_no_longer_fits_after_a_keep_is_dropped():
    made = night({1: 5, 2: 9, 3: 5}, fits=lambda id, onto: id != 1 or 2 not in onto)
    assert fates(looking(made, _1=1, _2=9, _3=1)) == ((2, 3), [], [1])


def test_where_pairs_are_free_each_change_is_proven_alone_and_at_once():
    made = night({1: 9, 2: 0, 3: 9}, seconds=0.1)
    for id, branch in ((1, (1,)), (2, (1,)), (3, (1, 3))):
        made.attempt(id)
        assert fates(made) == (branch, [], [])


@pytest.mark.parametrize("seconds", [3.9, 4.1, 15, 25])
def test_any_allowance_ends_in_the_same_branch(seconds):
    made = night(gains := {1: 9, 2: -9, 3: 0, 4: 9}, seconds=seconds)
    for id in gains:
        made.attempt(id)
    assert ids_of(made.finish().best) == (1, 4)


def test_where_measuring_is_dear_proofs_take_a_few_percent_of_the_evaluations():
    draws, gains = random.Random(0), {id: 6 * (id % 10 == 0) for id in range(1, 601)}
    made = Night(Machine(lambda ids, *_: sum(map(gains.get, ids)) + draws.gauss()), 0)
    prove, costs = made.prove, []

    def counting():
        before = made.spent
        prove()
        costs.append(made.spent - before)

    made.prove = counting
    for id in gains:
        made.attempt(id)
    assert len(costs) >= 4 and 0.02 < sum(costs) / made.spent < 0.07


def test_an_exact_discard_costs_one_evaluation_and_a_keep_two():
    made = night({1: -1, 2: 0, 3: 1e-6}, sd=0)
    costs = [(made.attempt(id), made.spent - 2)[1] for id in (1, 2, 3)]
    assert (costs, ids_of(made.best)) == ([1, 2, 4], (3,))


def test_an_exact_gain_that_does_not_repeat_is_not_kept():
    values = iter([0, 0, 5, -5])
    made = Night(Machine(lambda *_: next(values, 0)), 0)
    assert not made.attempt(1).proven and not made.noise.exact


@pytest.mark.parametrize("seconds", [0.1, 300])
def test_min_gain_is_the_bar(seconds):
    made = night({1: 9, 2: 30}, seconds=seconds, min_gain=10)
    made.attempt(1), made.attempt(2)
    assert fates(made.finish()) == ((2,), [], [])


def test_a_first_look_takes_the_parents_seed_and_a_proof_takes_new_ones():
    seeds, edges = [], iter([-1, 1, 0])
    made = Night(Machine(lambda ids, seed, _: seeds.append(seed) or 20 * len(ids) + next(edges, 0)), 0)
    made.attempt(1)
    made.finish()
    assert seeds[3] == seeds[2] and seeds[4] == seeds[5] not in seeds[:4]


def over_limit(before, after, *, goal="minimize", noise=0.0, seed=0):
    """Whether a suite with this member, and another that gains, breaks a worst_loss of 5%."""
    draws, edges = random.Random(seed), iter([-noise, noise, 0])
    settings = {"goal": goal, "name": "*", "combine": "sum", "worst_loss": "5%"}
    made = Night(Machine(lambda *_: next(edges, 0), 0.1), 0, **settings)
    measure = made.measure_candidate

    def with_members(parent, version, seed):
        member = (after if ids_of(version) else before) * draws.lognormvariate(0, noise)
        return replace(measure(parent, version, seed), members={"a": member})

    made.measure_candidate = with_members
    candidate = version((1,))
    return made.prover.members_over_limit(made.base, candidate, made.prover.proof(made.base, candidate))


@pytest.mark.parametrize(
    ("before", "after", "goal", "worse"),
    [
        (100, 105, "minimize", 1),
        (100, 104.9, "minimize", 0),
        (100, 95, "maximize", 1),
        (-100, -106, "maximize", 1),
        (100, 200, "maximize", 0),
        (0, 0, "minimize", 0),
        (0, 1, "minimize", 1),
    ],
)
def test_an_exact_member_is_held_to_the_limit_itself(before, after, goal, worse):
    assert len(over_limit(before, after, goal=goal)) == worse


def test_a_noisy_member_is_measured_until_it_is_decided_and_undecided_does_not_pass():
    def refused(after, noise):
        return sum(
            over_limit(100, after, noise=noise, seed=n) == {"a": Answer.NOT_BETTER} for n in range(100)
        )

    assert refused(130, noise=0.3) >= 98
    assert refused(100, noise=0.02) <= 5
