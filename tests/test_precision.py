"""Products stay in float32 under autocast and TF32, and the program keeps its own settings."""

import pytest
import torch
from rounding import emulated_tf32, matmul_precision, tf32_backend, tf32_is_on

from kiii_torch import KIII
from kiii_torch.precision import full_precision, matmul

CPU = torch.device("cpu")


def error(found, expected):
    return ((found - expected).abs().max() / expected.abs().max()).item()


def test_a_block_turns_off_autocast_and_tf32():
    a = torch.randn(64, 64)
    expected = a @ a
    with emulated_tf32():
        assert error(a @ a, expected) > 1e-4
        with torch.autocast("cpu"), full_precision(CPU):
            assert torch.equal(a @ a, expected)


@pytest.mark.parametrize("setting", ["highest", "high", "medium"])
def test_the_setting_comes_back_after_an_error(setting):
    with matmul_precision(setting):
        with pytest.raises(KeyError), full_precision(CPU):
            assert torch.get_float32_matmul_precision() == "highest"
            raise KeyError
        assert torch.get_float32_matmul_precision() == setting


@pytest.mark.skipif(not hasattr(torch.backends.mkldnn, "matmul"), reason="needs torch 2.9")
def test_an_inherited_setting_of_the_newer_interface_stays_inherited():
    torch.backends.cuda.matmul.fp32_precision = "none"
    with torch.backends.flags(fp32_precision="tf32"):
        with full_precision(CPU):
            assert not tf32_is_on()
        assert tf32_is_on()
    assert not tf32_is_on()


def test_blocks_may_end_in_any_order_as_they_do_in_threads():
    first, second = full_precision(CPU), full_precision(CPU)
    with matmul_precision("high"):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert not tf32_is_on()
        second.__exit__(None, None, None)
        assert tf32_is_on()


def test_gradients_of_a_product_have_full_precision():
    a, b, weights = torch.randn(3, 64, 64)
    with emulated_tf32():
        with full_precision(CPU):
            product = matmul(a.requires_grad_(), b)
        product.backward(weights)
    assert error(product, a @ b) < 1e-6
    assert error(a.grad, weights @ b.T) < 1e-6


def test_the_reference_back_end_has_full_precision():
    net, x = KIII(8, plastic=True, backend="torchdiffeq"), -torch.rand(2, 5, 8, requires_grad=True)

    def run():
        m1, _ = net(x)
        return m1, torch.autograd.grad(m1.sum(), x)

    expected = run()
    with emulated_tf32():
        torch.testing.assert_close(run(), expected, rtol=1e-6, atol=1e-6)


def test_a_compiled_product_has_full_precision():
    a = torch.randn(64, 64)
    with matmul_precision("high"), torch.autocast("cpu"):
        found = torch.compile(matmul, backend=tf32_backend, fullgraph=True)(a, a)
    assert error(found, a @ a) < 1e-6
