"""The check that precedes the Triton kernels, with the CPU kernels standing in for them."""

import warnings

import pytest
import torch
from rounding import matmul_precision, tf32_is_on

from kiii_torch import KI
from kiii_torch.backends import cpu, ops, probe


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(ops, "_module", lambda backend: cpu)
    monkeypatch.setattr(probe, "_verdicts", {})
    monkeypatch.setattr(probe, "_warned", False)


def works(net=None, resumed=False):
    net = net or KI(2)
    settings = net.system.encode(), "rk4", net.wiring.output, torch.float32, torch.device("cpu")
    return probe.triton_works(*settings, resumed, True, False, False, False)


def test_the_backward_pass_uses_neither_the_autograd_thread_nor_tf32(monkeypatch):
    seen, backward = [], cpu.backward

    def observed(*call):
        seen.append((torch.autograd.is_multithreading_enabled(), tf32_is_on()))
        return backward(*call)

    monkeypatch.setattr(cpu, "backward", observed)
    with matmul_precision("high"):
        assert works()
    assert seen == [(False, False)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_a_lack_of_memory_is_not_remembered(monkeypatch, error):
    def fail(*call):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(cpu, "forward", fail)
        assert not works()
    assert works()


def test_a_wrong_kernel_is_reported_once(monkeypatch):
    right = cpu.forward
    monkeypatch.setattr(cpu, "forward", lambda *call: [t * 1.01 for t in right(*call)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not works(KI(3))
        assert not works(KI(4))
    assert ["uses the much slower torchdiffeq" in str(w.message) for w in caught] == [True]


def test_a_network_that_is_too_wide_is_left_to_torchdiffeq():
    assert works(KI(1024))
    assert not works(KI(1025))


def test_a_kernel_that_is_wrong_only_for_resumed_strides_is_caught(monkeypatch):
    right = cpu.forward

    def ignore_phases(run, keep):
        return right(run if run.phases is None else run._replace(phases=0 * run.phases), keep)

    monkeypatch.setattr(cpu, "forward", ignore_phases)
    assert works()
    with pytest.warns(RuntimeWarning, match="differ from the reference"):
        assert not works(resumed=True)
