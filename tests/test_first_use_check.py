"""The check that precedes the Triton kernels, with the CPU kernels standing in for them."""

import pytest
import torch
from rounding import matmul_precision, tf32_is_on

from kiii_torch import KI
from kiii_torch.backends import cpu, ops, probe


@pytest.fixture
def works(monkeypatch):
    monkeypatch.setitem(ops._MODULES, "triton", cpu.__name__)
    monkeypatch.setattr(probe, "_verdicts", {})
    net = KI(2)
    settings = net.system.encode(), "rk4", net.wiring.output, torch.float32, torch.device("cpu")
    return lambda: probe.triton_works(*settings, True, False, False, False)


def test_the_backward_pass_uses_neither_the_autograd_thread_nor_tf32(works, monkeypatch):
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
def test_a_lack_of_memory_is_not_remembered(works, monkeypatch, error):
    def fail(*call):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(cpu, "forward", fail)
        assert not works()
    assert works()
