"""The Triton kernels without a GPU: interpreted, and compiled for cards that are not there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kiii_torch import KIII, Bulb
from kiii_torch.backends.system import Run

pytest.importorskip("triton", minversion="3.6")


def test_the_interpreted_kernels_match_the_reference():
    script = Path(__file__).with_name("triton_interpreted.py")
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", script]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def compiled(monkeypatch, net, architecture, backward=False):
    from triton_compile import compile_launch

    from kiii_torch.backends.cuda import launch

    monkeypatch.setattr(launch, "INTERPRETED", True)  # Plan a launch on CPU tensors.
    system, channels = net.system, net.channels
    tensors = (
        torch.zeros(8, 1, channels),
        torch.zeros(8, 2, system.nodes),
        torch.ones(1, system.value_count),
        torch.zeros(channels * channels) if net.plastic else None,
    )
    run = Run(*tensors, None, None, None, system.encode(), net.method, net.wiring.output, 300, 1)
    plan = launch.plan_forward(run, keep=True)
    if backward:
        results = (plan.arguments[name] for name in ("checkpoints", "trace", "final"))
        plan = launch.plan_backward(run, *results, values=bool(net.trainable), dense=net.plastic)
    return compile_launch(plan, architecture)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("plastic", [False, True])
@pytest.mark.parametrize("channels", [4, 64, 256])
def test_forward_compiles_with_no_tf32_and_no_spills(monkeypatch, channels, plastic, architecture):
    ptx, spilled = compiled(monkeypatch, KIII(channels, plastic=plastic), architecture)
    assert "fma.rn.f32" in ptx
    assert "tf32" not in ptx
    assert spilled == 0


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("channels", [4, 64, 256])
def test_backward_compiles_with_no_tf32(monkeypatch, channels, architecture):
    ptx, _ = compiled(monkeypatch, KIII(channels, plastic=True), architecture, backward=True)
    assert "fma.rn.f32" in ptx
    assert "tf32" not in ptx


@pytest.mark.parametrize("backward", [False, True])
def test_a_bulb_compiles_with_no_spills(monkeypatch, backward):
    ptx, spilled = compiled(monkeypatch, Bulb(64), 90, backward)
    assert "fma.rn.f32" in ptx
    assert spilled == 0


def test_asked_for_by_name_on_the_cpu_it_raises():
    with pytest.raises(ValueError, match="needs CUDA"):
        KIII(2, backend="triton").present(torch.zeros(1, 2))
