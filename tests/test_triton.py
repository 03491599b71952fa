"""The Triton kernels without a GPU: interpreted, and compiled for cards that are not there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from comparison import odd

from kiii_torch import K0, KIII, Bulb, lattice

pytest.importorskip("triton", minversion="3.6")

from triton_compile import compile_kernel

SHARED_BYTES = 8 * 1024  # A T4 has 64 KB.


def test_the_interpreted_kernels_match_the_reference():
    script = Path(__file__).with_name("triton_interpreted.py")
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", script]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("channels", "plastic", "architecture"),
    [(4, True, 80), (64, False, 80), (64, True, 90), (256, True, 90)],
)
def test_a_kiiis_forward_kernel_has_no_spills(channels, plastic, architecture):
    kernel = compile_kernel(KIII(channels, plastic=plastic), architecture)
    assert "fma.rn.f32" in kernel.ptx
    assert kernel.spilled == 0


def test_a_kiii_with_every_gradient_has_no_tf32_and_few_spills():
    kernel = compile_kernel(KIII(64, plastic=True, trainable=["a"]), 90, backward=True)
    assert "fma.rn.f32" in kernel.ptx
    assert "tf32" not in kernel.ptx
    assert kernel.spilled <= 256


def test_a_kiii_in_float64_has_few_spills():
    kernel = compile_kernel(KIII(64, plastic=True).double(), 90)
    assert "fma.rn.f64" in kernel.ptx
    assert kernel.spilled <= 256


@pytest.mark.parametrize("backward", [False, True])
def test_a_bulb_has_no_spills(backward):
    kernel = compile_kernel(Bulb(64), 90, backward)
    assert "fma.rn.f32" in kernel.ptx
    assert kernel.spilled == 0


@pytest.mark.parametrize("architecture", [75, 86])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("backward", [False, True])
def test_the_widest_plastic_network_fits_the_shared_memory_of_any_card(
    backward, dtype, architecture
):
    net = K0(1024, plastic=True, trainable=["a"]).to(dtype)
    assert compile_kernel(net, architecture, backward).shared <= SHARED_BYTES


def test_every_feature_at_once_compiles_in_float64():
    options = {"coupling": {"g": lattice(1, 3)}, "per_channel": ["g", "q"], "trainable": ["a"]}
    kernel = compile_kernel(odd(3, True, **options).double(), 80, backward=True, resumed=True)
    assert "fma.rn.f64" in kernel.ptx
    assert kernel.shared <= SHARED_BYTES


def test_asked_for_by_name_on_the_cpu_it_raises():
    with pytest.raises(ValueError, match="needs CUDA"):
        KIII(2, backend="triton").present(torch.zeros(1, 2))
