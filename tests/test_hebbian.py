from dataclasses import replace

import pytest
import torch
from torch import distributed, multiprocessing

from kiii_torch import KI, KIII, Hebbian, SegmentSD

UNIT = 2.5 / 15
PATTERNS = torch.full((2, 16), -0.3)
PATTERNS[0, :3] = PATTERNS[1, 8:11] = 0.7


@pytest.mark.parametrize("rule", [Hebbian(), Hebbian.paper()], ids=["default", "paper"])
def test_one_update_is_equations_6_and_7(rule):
    net = KIII(16, plastic=True, trainable=["lateral"])
    sd = SegmentSD()(net.present(PATTERNS[:1]))[0]
    active = sd > (1 + rule.bias) * sd.mean()
    factors = torch.where(active[:, None] & active, rule.growth, rule.habituation)
    expected = net.lateral.detach() * factors
    report = rule.fit(net, PATTERNS[:1], epochs=1)
    torch.testing.assert_close(net.lateral.detach(), expected)
    assert active.nonzero().flatten().tolist() == [0, 1, 2]
    assert report == (1, False, 3, 117)
    assert net.lateral.is_leaf
    assert net.lateral.grad is None


def test_a_batch_grows_the_pairs_of_every_pattern():
    net = KIII(16, plastic=True)
    Hebbian().fit(net, PATTERNS, epochs=1)
    assert net.lateral[0, 1] == net.lateral[8, 9] > UNIT > net.lateral[0, 8]


def test_single_mode_is_one_batch_a_pattern():
    single, stepped = KIII(16, plastic=True), KIII(16, plastic=True)
    Hebbian(mode="single").fit(single, PATTERNS, epochs=1)
    for pattern in PATTERNS.split(1):
        Hebbian().fit(stepped, pattern, epochs=1)
    assert torch.equal(single.lateral, stepped.lateral)


def test_learning_stops_at_its_bounds_and_stays_there():
    net, rule = KIII(16, plastic=True), Hebbian()
    report = rule.fit(net, PATTERNS, epochs=1000)
    learned = net.lateral.clone()
    assert report.converged
    assert report.epochs < 30
    assert learned[0, 1] == pytest.approx(rule.ceiling * UNIT)
    assert learned[0, 8] == pytest.approx(rule.floor * UNIT)
    assert not learned.diagonal().any()
    replace(rule, tolerance=0).fit(net, PATTERNS, epochs=50)
    assert torch.equal(net.lateral, learned)


def test_only_the_papers_rule_weakens_an_earlier_assembly():
    kept, lost = KIII(16, plastic=True), KIII(16, plastic=True)
    for pattern in PATTERNS.split(1):
        report = Hebbian().fit(kept, pattern, epochs=1)
        Hebbian(retain=False).fit(lost, pattern, epochs=1)
    assert report == (1, False, 3, 114)
    pairs = [0, 8, 0], [1, 9, 8]
    assert (kept.lateral[pairs] / UNIT).tolist() == pytest.approx([1.2, 1.2, 0.8607**2])
    assert (lost.lateral[pairs] / UNIT).tolist() == pytest.approx([1.03284, 1.03284, 0.8607**2])


def test_weights_that_habituated_to_zero_can_join_an_assembly():
    net, rule = KIII(16, plastic=True), Hebbian(floor=0, habituation=1e-30)
    for pattern in PATTERNS.split(1):
        rule.fit(net, pattern)
    assert (net.lateral[[0, 8, 0], [1, 9, 8]] / UNIT).tolist() == pytest.approx([2, 2, 0])
    assert not net.lateral.diagonal().any()


def test_a_reinforced_update_is_an_epoch_of_fit():
    updated, fitted = KIII(16, plastic=True), KIII(16, plastic=True)
    report = Hebbian().update(updated, updated.present(PATTERNS))
    assert report == Hebbian().fit(fitted, PATTERNS, epochs=1)
    assert torch.equal(updated.lateral, fitted.lateral)


def test_an_unreinforced_update_weakens_only_the_weights_of_its_active_channels():
    net = KIII(16, plastic=True)
    assert Hebbian().update(net, net.present(PATTERNS[:1]), False) == (1, False, 0, 3 + 3 * 13)
    expected = torch.full((16, 16), UNIT).fill_diagonal_(0)
    expected[:3] *= 0.8607
    expected[3:, :3] *= 0.8607
    torch.testing.assert_close(net.lateral, expected)


def test_each_row_has_its_own_reinforcement():
    net = KIII(16, plastic=True)
    Hebbian().update(net, net.present(PATTERNS), torch.tensor([False, True]))
    assert net.lateral[8, 9] > UNIT > net.lateral[0, 1]


@pytest.mark.parametrize(
    ("traces", "reinforced", "message"),
    [
        (torch.ones(1, 50, 8), True, "8 channels"),
        (torch.full((1, 50, 16), torch.nan), True, "NaN"),
        (torch.ones(50, 16), True, "batch, time, channels"),
        (torch.ones(2, 50, 16), torch.tensor([True] * 3), "or 2 of them"),
        (torch.ones(2, 50, 16), -1, "True or False"),
    ],
)
def test_a_bad_update_changes_nothing(traces, reinforced, message):
    net = KIII(16, plastic=True)
    with pytest.raises(ValueError, match=message):
        Hebbian().update(net, traces, reinforced)
    assert torch.equal(net.lateral, KIII(16, plastic=True).lateral)


def test_no_patterns_and_bad_patterns_change_nothing():
    net = KIII(16, plastic=True)
    Hebbian().fit(net, PATTERNS[:0])
    with pytest.raises(ValueError, match="NaN"):
        Hebbian(mode="single").fit(net, torch.cat([PATTERNS, PATTERNS * torch.nan]))
    assert torch.equal(net.lateral, KIII(16, plastic=True).lateral)


def test_mistakes():
    with pytest.raises(ValueError, match="plastic=True"):
        Hebbian().fit(KIII(16), PATTERNS)
    with pytest.raises(ValueError, match="growth must be at least 1"):
        Hebbian(growth=0.035)


def test_zero_weights_are_refused_with_a_remedy_that_works():
    pattern = 3 * (torch.arange(16) < 3).float()[None]
    with pytest.raises(ValueError, match="nonzero w_l"):
        Hebbian().fit(KI(16, plastic=True), pattern)
    net = KI(16, {"w_l": 0.01}, plastic=True)
    Hebbian().fit(net, pattern)
    assert net.lateral[0, 1] > net.uniform_lateral > net.lateral[0, 8]
    net.lateral.zero_()
    with pytest.raises(ValueError, match="zero"):
        Hebbian().fit(net, pattern)


@pytest.mark.parametrize("mode", ["batch", "single"])
@pytest.mark.parametrize(
    ("driven", "low", "high", "message"),
    [
        (3, -1, 0, "-1 to 0"),
        (9, -1, 0, "-1 to 0"),
        (3, 0, 3, "Lower bias"),
        (3, 1, 1, "Lower bias"),
    ],
    ids=["damped", "damped, with the other channels active", "too strong", "flat"],
)
def test_patterns_that_form_no_assembly_are_refused(mode, driven, low, high, message):
    net, pattern = KIII(16, plastic=True), torch.where(torch.arange(16) < driven, high, low)[None]
    with pytest.raises(ValueError, match=message):
        Hebbian(mode=mode).fit(net, pattern)
    assert torch.equal(net.lateral, KIII(16, plastic=True).lateral)
    Hebbian(mode=mode).fit(net, pattern, strict=False)
    assert net.lateral[0, 1] < UNIT


def test_a_step_of_a_longer_training_may_habituate_but_not_learn_in_the_damped_range():
    net = KIII(16, plastic=True)
    assert Hebbian(bias=5).fit(net, PATTERNS, epochs=1).strengthened == 0
    Hebbian().fit(net, PATTERNS)
    assert Hebbian(bias=5).fit(net, PATTERNS).strengthened == 0
    with pytest.raises(ValueError, match="-1 to 0"):
        Hebbian().fit(net, PATTERNS - 0.7, epochs=1)


def _learn_singly(patterns):
    net = KIII(16, plastic=True)
    return tuple(Hebbian(mode="single").fit(net, patterns, epochs=2)), net.lateral


def _rank(rank, folder, shares):
    distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save(_learn_singly(shares[rank]), folder / str(rank))
    distributed.barrier()  # torch 2.6 can deadlock if it is still freeing an all_reduce's tensor.
    distributed.destroy_process_group()


def test_in_single_mode_two_ranks_with_unequal_shares_equal_one_process(tmp_path):
    patterns = PATTERNS[[0, 0, 1]]
    multiprocessing.spawn(_rank, (tmp_path, patterns.split(2)), nprocs=2)
    expected = _learn_singly(patterns)
    assert expected[1][0, 1] > expected[1][8, 9] > expected[1][0, 8]
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), expected, rtol=0, atol=0)


def test_it_shares_a_training_loop_with_an_optimiser():
    net = KIII(16, plastic=True, trainable=["lateral"])
    optimiser = torch.optim.SGD(net.parameters(), lr=0.01)
    loss = net.present(PATTERNS, 30).square().mean()
    Hebbian().fit(net, PATTERNS, epochs=1)
    learned = net.lateral.detach().clone()
    loss.backward()
    optimiser.step()
    torch.testing.assert_close(net.lateral.detach(), learned - 0.01 * net.lateral.grad)
    assert net.lateral.grad.any()
