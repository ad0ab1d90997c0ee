"""Each fast path against the plain one."""

import copy
import pickle
import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from conftest import from_hub, random_batch, random_tree, scrambled
from test_hardware import DEVICES, TREE, loss_and_gradient
from test_hpt import SPECIALS, small_bert, small_hpt
from test_ump_mg import small

from bench import made_up, speed, timing, tricks
from bench.rivals import TransformersHPT
from bert import Bert, BertConfig, load_weights, read_weights
from hpt import HPT, HPTConfig, LabelWords
from predict import Classifier
from support import large_trees, speedups
from support.frozen import freeze
from support.hardware import Hardware
from train import Trainer


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-4), ("bfloat16", 0.02)])
@pytest.mark.parametrize("rows", [0, 7, 35, 64])
def test_quick_linear_is_linear_gradients_too(precision, tolerance, rows, monkeypatch):
    monkeypatch.setattr(speedups, "ONEDNN_IS_QUICKER", torch.backends.mkldnn.is_available())
    plain, x = torch.nn.Linear(256, 300), torch.randn(rows, 256, requires_grad=True)
    results = []
    for layer in (plain, speedups.QuickLinear(copy.deepcopy(plain))):
        with Hardware("cpu", precision).autocast():
            y = layer(x)
            results.append([y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def test_quick_dropout():
    x = torch.ones(301, 333, requires_grad=True)
    y = speedups.QuickDropout(0.1)(x)
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.9]) and torch.equal(x.grad, y)
    dropped = [(y.flatten()[i::4] == 0).float().mean() for i in range(4)]
    assert dropped == pytest.approx([0.1] * 4, abs=0.01)
    assert speedups.QuickDropout(0.1).eval()(x) is x


def large_hpt(tree):
    config = HPTConfig(graph_layers=3, graph_heads=2, connections="random")
    return scrambled(HPT(small_bert(), tree, SPECIALS, LabelWords(len(tree), 16), config))


@pytest.mark.parametrize("make", [large_hpt, lambda tree: small(tree, 30, graph="both")])
def test_skipping_missing_edges_changes_no_loss_or_gradient(make, monkeypatch):
    monkeypatch.setattr(large_trees, "BLOCK", 8)
    tree = random_tree(random.Random(0), labels=50)
    model, batch = make(tree), random_batch(tree)
    plain = loss_and_gradient(model, batch)

    monkeypatch.setattr(large_trees, "LARGE", 10)
    torch.testing.assert_close(loss_and_gradient(model, batch, Hardware("cpu")), plain)
    in_half = loss_and_gradient(model, batch, Hardware("cpu", "bfloat16"))
    assert in_half[0] == pytest.approx(plain[0], rel=0.05)


def test_the_graphs_of_a_large_tree_hold_few_numbers():
    tree = random_tree(random.Random(0), labels=2000)
    hpt, ump_mg = large_hpt(tree), small(tree)
    for model in (hpt, ump_mg):
        speedups.prepare(model, Hardware("cpu"))
    hpt.inject()
    weights = sum(block.adjacency.numel() for block in hpt.gat[0].forward.blocks)
    assert weights < 2000**2 / 5 and ump_mg.labels.extractor.adjacency.is_sparse


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("make, graph", [(small_hpt, "gat.0"), (small, "labels.extractor")])
def test_a_frozen_model_predicts_the_same_without_running_its_graph(make, graph, precision):
    model, batch, hardware = make(), random_batch(TREE), Hardware("cpu", precision)
    with hardware.autocast():
        plain = model.predict(batch)
    freeze(model, hardware)
    model.get_submodule(graph).forward = None
    with hardware.autocast():
        torch.testing.assert_close(model.predict(batch), plain, atol=0, rtol=0)


def test_a_classifier_can_be_sent_to_another_process(runs):
    classifier = Classifier.load(runs["hpt"], "cpu")
    assert pickle.loads(pickle.dumps(classifier)).predict("a rock") == classifier.predict("a rock")


def test_cudnn_attention_is_switched_off_on_cuda():
    torch.backends.cuda.enable_cudnn_sdp(True)
    speedups.prepare(torch.nn.Identity(), SimpleNamespace(device=torch.device("cuda")))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("make, layer_kinds", [(small_hpt, 1), (small, 2)])
def test_only_the_training_step_is_compiled_and_in_whole_layers(make, layer_kinds, monkeypatch):
    graphs = []

    def counting(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting, fullgraph=True))
    model, batch = make().train(), random_batch(TREE, (15, 29, 13))
    for module in model.modules():
        module.p = 0  # of dropout
    compiled = loss_and_gradient(model, batch, Hardware("cpu"), compile=True)
    torch.testing.assert_close(compiled, loss_and_gradient(model, batch), atol=1e-4, rtol=1e-4)
    assert len(graphs) >= layer_kinds

    # With fullgraph, a break in a graph is an error, and so is the limit of recompilations.
    speedups.prepare(model, Hardware("cpu"), compile=True)
    for longest in range(20, 32):
        model.loss(random_batch(TREE, (longest, 9, 14)))
    graphs.clear()
    with torch.no_grad():
        model.eval().predict(random_batch(TREE, (7, 4)))
    assert not graphs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_trainers_steps_are_plain_adams(device, accumulate):
    model, settings, _, _, tokens, _ = made_up.our_run("hpt", "tiny", "short", 6)
    model.eval().config = replace(model.config, no_mlm=True)
    plain = copy.deepcopy(model)
    new = [p for name, p in plain.named_parameters() if not name.startswith("bert.")]
    groups = [{"params": plain.bert.parameters()}, {"params": new, "lr": 10 * settings.lr}]
    optimiser = torch.optim.Adam(groups, settings.lr)

    hardware = Hardware(device, "float32", training=True)
    speedups.prepare(model, hardware)
    trainer = Trainer(model, model.bert, replace(settings, accumulate=accumulate), hardware)
    for rows in ([0, 1, 2], [3, 4, 5], [0, 1, 2]):
        loss = plain.loss(tokens.batch(rows))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        assert trainer.step(tokens, rows).item() == pytest.approx(loss.item(), rel=1e-3)
    words = model.bert.words.weight.cpu()
    torch.testing.assert_close(words, plain.bert.words.weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("released", [True, False])
def test_the_benchmarks_rival_computes_our_loss(released, tmp_path):
    ours = small_hpt()
    rival = TransformersHPT(copy.deepcopy(ours), released).eval()
    rival.mlm.save_pretrained(tmp_path)
    ours.bert = Bert(BertConfig(40, 16, 2, 2, 24, 512)).eval()
    load_weights(ours.bert, read_weights(tmp_path / "model.safetensors"))
    batch = random_batch(TREE, (15, 29, 13))
    assert loss_and_gradient(rival, batch)[0] == pytest.approx(loss_and_gradient(ours, batch)[0])


def test_the_benchmark_runs(capsys):
    speed.main("--method ump_mg --texts short --rounds 1 --steps 1 --device cpu".split())  # noqa: SIM905
    assert capsys.readouterr().out.count("| nn.Transformer |") == 2


def test_the_benchmark_of_the_tricks_takes_out_only_what_is_there():
    assert [name for name, it in tricks.TRICKS.items() if not hasattr(it.owner, it.name)] == []


def test_a_ratio_is_that_of_the_times_beside_it():
    shown = timing.paired(theirs=[0.004, 0.009, 0.006], ours=[0.004, 0.003, 0.001])
    assert shown == ["6", "3", "2.00x", "1.00x to 6.00x"]


@pytest.mark.hub
def test_the_benchmark_against_onnx_runtime_runs(capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    from bench import onnx_peer

    from_hub("minilm")
    monkeypatch.setattr(onnx_peer, "CASES", {"a few": ("short", 5, 3, 2)})
    onnx_peer.main(["--rounds", "1"])
    assert "| a few |" in capsys.readouterr().out
