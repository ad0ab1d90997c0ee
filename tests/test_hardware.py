"""Devices and precisions: on the CPU, on a pretend GPU and, where there is one, on CUDA."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from conftest import PATHS, ROOT, random_batch
from test_hpt import small_hpt
from test_ump_mg import small

from data import beside
from support import speedups
from support.cli import InputError
from support.hardware import PRECISIONS, Hardware, best_precision
from taxonomy import Taxonomy

TREE = Taxonomy(PATHS)
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


def loss_and_gradient(model, batch, hardware=None, compile=False):
    """Without `hardware`, of the model as the papers' files have it, in float32."""
    model = copy.deepcopy(model)
    if hardware:
        speedups.prepare(model, hardware, compile)
    torch.manual_seed(0)
    with (hardware or Hardware("cpu")).autocast():
        loss = model.loss(batch)
        model.eval().predict(batch)
    loss.backward()
    return loss.item(), torch.cat([p.grad.flatten().cpu() for p in model.parameters()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("make", [small_hpt, small])
@pytest.mark.parametrize("lengths", [(15, 29, 13), (110, 24)])
def test_each_precision_follows_the_plain_model(device, precision, make, lengths):
    if device == "cuda" and precision == "bfloat16" and Hardware("cuda").precision != precision:
        pytest.skip("this card has no bfloat16")
    model, batch = make(), random_batch(TREE, lengths)
    loss, gradient = loss_and_gradient(model, batch, Hardware(device, precision))
    plain_loss, plain_gradient = loss_and_gradient(model, batch)
    tolerance = 1e-4 if precision == "float32" else 0.02
    assert loss == pytest.approx(plain_loss, rel=tolerance)
    assert (gradient - plain_gradient).norm() < 5 * tolerance * plain_gradient.norm()


def test_on_a_second_device():
    """In a process of its own, since a device cannot be taken out of PyTorch again."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/on_second_device.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("is_mps", [False, True])
def test_only_a_copy_to_mps_is_waited_for(is_mps):
    x = SimpleNamespace(to=lambda device, non_blocking: non_blocking)
    assert beside(x, SimpleNamespace(device=None, is_mps=is_mps)) != is_mps


def test_a_card_that_cannot_be_used_is_named_with_the_cause(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider …")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(InputError, match=r"device cuda \(.*no kernel image.*\).*--device cpu"):
        Hardware()


def test_a_card_that_only_emulates_bfloat16_gets_float16(monkeypatch):
    def is_supported(including_emulation=True):
        return including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", is_supported)
    assert best_precision(torch.device("cuda"), training=True) == "float16"
