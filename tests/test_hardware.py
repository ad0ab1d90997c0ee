"""Each fast path against the plain one, on the CPU and, where there is one, on CUDA."""

import copy
from argparse import Namespace
from functools import partial

import pytest
import torch
from conftest import PATHS, random_batch
from test_hpt import small_hpt
from test_ump_mg import small

from bench import speed
from bench.rivals import TransformersHPT
from hardware import Hardware, QuickDropout
from labeller import Labeller
from loop import Trainer
from taxonomy import Taxonomy

TREE = Taxonomy(PATHS)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def loss_and_gradient(model, batch, hardware, compile=False):
    hardware.prepare(model := copy.deepcopy(model), compile)
    torch.manual_seed(0)
    with hardware.autocast():
        loss = model.loss(batch)
        model.predict(batch)
    loss.backward()
    return loss.item(), torch.cat([p.grad.flatten().cpu() for p in model.parameters()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("make", [small_hpt, small])
@pytest.mark.parametrize("lengths", [(15, 29, 13), (110, 24)])
def test_each_precision_follows_float32(device, precision, make, lengths):
    if device == "cuda" and precision == "bfloat16" and Hardware("cuda").precision != precision:
        pytest.skip("this card has no bfloat16")
    model, batch = make(), random_batch(TREE, lengths)
    loss, gradient = loss_and_gradient(model, batch, Hardware(device, precision))
    plain_loss, plain_gradient = loss_and_gradient(model, batch, Hardware("cpu", "float32"))
    assert loss == pytest.approx(plain_loss, rel=0.02)
    assert (gradient - plain_gradient).norm() < 0.1 * plain_gradient.norm()


@pytest.mark.parametrize("make", [small_hpt, small])
def test_a_step_never_reads_from_the_device(make):
    """A tensor on "meta" has no values, so anything that would make a GPU's host wait fails there."""
    model = make().train().to("meta")
    model.loss(random_batch(TREE, (15, 120, 13))).backward()
    assert all(p.grad.is_meta for p in model.parameters())


def test_a_card_that_only_emulates_bfloat16_gets_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    hardware = Hardware("cpu")
    hardware.device = torch.device("cuda")
    assert hardware.best_precision(training=True) == "float16"


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-4), ("bfloat16", 0.02)])
@pytest.mark.parametrize("rows", [0, 35, 64])
def test_quick_linear_is_linear_gradients_too(precision, tolerance, rows, monkeypatch):
    monkeypatch.setattr("hardware.ONEDNN_IS_QUICKER", torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    plain, x = torch.nn.Linear(256, 300), torch.randn(rows, 256, requires_grad=True)
    hardware = Hardware("cpu", precision)
    hardware.prepare(quick := copy.deepcopy(plain))
    with hardware.autocast():
        results = [
            (y := layer(x), *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]))
            for layer in (plain, quick)
        ]
    assert type(quick) is not type(plain)
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("make", [small_hpt, small])
def test_compiled_layers_give_the_same_loss_and_gradient(make, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))  # which needs no C++ compiler
    model, batch, cpu = make(), random_batch(TREE, (15, 29, 13)), Hardware("cpu", "float32")
    compiled, plain = (loss_and_gradient(model, batch, cpu, compile) for compile in (True, False))
    torch.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-4)


def test_quick_dropout():
    x = torch.ones(301, 333, requires_grad=True)
    y = QuickDropout(0.1)(x)
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.9]) and torch.equal(x.grad, y)
    assert [(y.flatten()[i::4] == 0).float().mean() for i in range(4)] == pytest.approx([0.1] * 4, abs=0.01)
    assert QuickDropout(0.1).eval()(x) is x


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_trainers_steps_are_plain_adams(device, accumulate):
    model, options, tokens = speed.our_model(Namespace(method="hpt", encoder="tiny", texts="short"), 6)
    model.eval().variant.no_mlm, options.accumulate, options.new_lr_factor = True, accumulate, 1
    plain = copy.deepcopy(model)
    optimiser = torch.optim.Adam(plain.parameters(), options.lr)
    trainer = Trainer(Labeller(model, model.tree, Hardware(device, "float32")).to(device), options)
    for rows in ([0, 1, 2], [3, 4, 5], [0, 1, 2]):
        (loss := plain.loss(tokens.batch(rows))).backward()
        optimiser.step()
        optimiser.zero_grad()
        assert trainer.step(tokens, rows).item() == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(model.bert.words.weight.cpu(), plain.bert.words.weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("released", [True, False])
def test_the_benchmarks_rival_computes_our_loss(released, tmp_path):
    from bert import Bert, Config, load_weights, read_weights

    ours = small_hpt()
    rival = TransformersHPT(copy.deepcopy(ours), released).eval()
    rival.mlm.save_pretrained(tmp_path)
    ours.bert = Bert(Config(40, 16, 2, 2, 24, 512)).eval()
    load_weights(ours.bert, read_weights(tmp_path / "model.safetensors"))
    batch, cpu = random_batch(TREE, (15, 29, 13)), Hardware("cpu")
    assert loss_and_gradient(rival, batch, cpu)[0] == pytest.approx(loss_and_gradient(ours, batch, cpu)[0])


def test_the_benchmark_runs(capsys):
    speed.main(["--method", "ump_mg", "--texts", "short", "--rounds", "1", "--steps", "1", "--device", "cpu"])
    assert capsys.readouterr().out.count("| nn.Transformer |") == 2
