import random
from itertools import combinations

import pytest
import torch
from conftest import PATHS, random_batch, random_tree, scrambled, texts_of

from bert import Bert, BertConfig
from taxonomy import Taxonomy, with_ancestors
from ump_mg import GRAPHS, UMPMG, Encoder, UMPMGConfig

TREE = Taxonomy(PATHS)
KINDS = [{}, {"several": True}, {"several": True, "empty": True}]


def small(tree=TREE, most_labels=8, **config):
    torch.manual_seed(0)
    sizes = {"beam": 1, "width": 16, "heads": 2, "layers": 2, "decoder_layers": 2}
    config = UMPMGConfig(**sizes | {"neighbours": True} | config)
    return scrambled(UMPMG(Encoder(40, 128, config), tree, config, most_labels), 0.4)


def log_probability(model, text, labels):
    steps = model(text._replace(labels=[labels])).log_softmax(-1)
    return steps[range(len(steps)), [*labels, model.tree.root]].sum().item()


def legal_answers(tree):
    """By brute force: every set of whole paths that this kind of tree allows."""
    ends = [path for path, can_end in zip(tree.paths, tree.can_end, strict=True) if can_end]
    sizes = range(0 if tree.empty else 1, len(ends) + 1 if tree.several else 2)
    return {tuple(tree.labels(paths)) for size in sizes for paths in combinations(ends, size)}


def written(sequence, tree):
    return tuple(label for label in sequence.tolist() if label != tree.root)


def copy_attention(ours, theirs):
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.out_proj = ours.out


def test_encoder_equals_pytorchs_pre_norm_layers():
    ours, x = small(layers=1, neighbours=False).encoder, torch.randn(7, 16)
    (layer,) = ours.layers
    theirs = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", norm_first=True).eval()
    copy_attention(layer.attention, theirs.self_attn)
    theirs.norm1, theirs.norm2 = layer.norm1, layer.norm2
    assert layer.feed_forward[0].out_features == 32
    theirs.linear1, theirs.linear2 = layer.feed_forward[::2]
    torch.testing.assert_close(
        ours(x, torch.tensor([7])), ours.norm(theirs(x + ours.positions.weight[:7]))
    )


def test_neighbours_are_a_convolution_within_each_text():
    ours, x, lengths = small(layers=0).encoder, torch.randn(9, 16), [5, 1, 3]
    kernel = torch.stack([*ours.neighbours.weight.chunk(2, dim=1), torch.eye(16)], dim=2)[
        :, :, [0, 2, 1]
    ]
    mixed = [
        torch.conv1d(text.T, kernel, padding=1).T + ours.positions.weight[: len(text)]
        for text in x.split(lengths)
    ]
    torch.testing.assert_close(ours(x, torch.tensor(lengths)), ours.norm(torch.cat(mixed)))


def test_word_dropout_hides_its_share_of_the_words_in_training_alone():
    encoder, ids = small().encoder, torch.full((20_000,), 7)
    assert (encoder.embed(ids) == encoder.words.weight[7]).all()
    is_unknown = (encoder.train().embed(ids) == encoder.words.weight[0]).all(dim=1)
    assert is_unknown.float().mean().item() == pytest.approx(0.1, abs=0.01)


def test_the_loss_is_eq_9_with_a_tenth_of_each_target_spread_out():
    model, batch = small(), random_batch(TREE)
    likelihood = sum(log_probability(model, text, text.labels[0]) for text in texts_of(batch))
    spread = model(batch).log_softmax(dim=1).mean(dim=1).sum().item()
    assert model.loss(batch).item() == pytest.approx(-(0.9 * likelihood + 0.1 * spread) / 3)


def around(model, batch, layers):
    """Eq. 8 by a loop before the layers, and the scores after them."""
    nodes = model.labels.node_norm(model.labels.extractor())
    inputs = []
    for t, label in enumerate([TREE.root, *batch.labels[0]]):
        weights = torch.stack([nodes[label] @ node / 4 for node in nodes]).softmax(dim=0)
        inputs.append(0.25 * weights @ nodes + model.positions.weight[t])
    states = model.labels.state_norm(layers(torch.stack(inputs)))
    return 2 * states @ nodes.T / 4 + model.labels.bias


def test_eq_8_is_the_only_way_in_which_a_step_learns_the_last_label(monkeypatch):
    def knowing_nothing(queries, nodes):
        return torch.ones_like(queries), None

    monkeypatch.setattr("ump_mg.structure_aware", knowing_nothing)
    text = random_batch(TREE, (6,))
    for graph in GRAPHS:
        a, b = (small(graph=graph)(text._replace(labels=[y])) for y in ([0, 1, 2], [5, 6, 7]))
        assert torch.equal(a, b) == (graph != "none")


def test_the_decoder_equals_pytorchs_pre_norm_layer():
    model, batch = small(decoder_layers=1), random_batch(TREE, (7,))
    (layer,) = model.layers
    theirs = torch.nn.TransformerDecoderLayer(16, 2, 32, activation="gelu", norm_first=True).eval()
    copy_attention(layer.own, theirs.self_attn)
    copy_attention(layer.text, theirs.multihead_attn)
    theirs.norm1, theirs.norm2, theirs.norm3 = layer.norm1, layer.norm2, layer.norm3
    assert layer.feed_forward[0].out_features == 32
    theirs.linear1, theirs.linear2 = layer.feed_forward[::2]

    H = model.encoder(model.encoder.embed(batch.ids), batch.lengths)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(4)
    torch.testing.assert_close(model(batch), around(model, batch, lambda y: theirs(y, H, mask)))


def test_dropout_is_on_each_block():
    model, batch = small(dropout=1.0, neighbours=False).train(), random_batch(TREE, (7,))
    encoder, x = model.encoder, torch.randn(7, 16)
    wanted = encoder.norm(x + encoder.positions.weight[:7])
    torch.testing.assert_close(encoder(x, batch.lengths), wanted)
    torch.testing.assert_close(model(batch), around(model, batch, lambda y: y))


def test_no_step_sees_a_later_label():
    model, text = small(), random_batch(TREE, (6,))
    a, b = (model(text._replace(labels=[labels])) for labels in ([0, 1, 2], [0, 4, 3]))
    torch.testing.assert_close(a[:2], b[:2])
    assert not torch.allclose(a[2], b[2])


def test_the_state_querys_attention_depends_on_the_text():
    model, seen = small(state_query=True), []
    model.layers[0].structure.register_forward_hook(lambda _, __, result: seen.append(result[1]))
    model(random_batch(TREE, (5, 7))._replace(labels=[[0, 4], [0, 4]]))
    assert (seen[0][:3] - seen[0][3:]).abs().amax(dim=1).min() > 1e-6


def test_the_state_querys_answer_is_added_to_the_state():
    model = small(state_query=True)
    assert torch.autograd.grad(model.loss(random_batch(TREE)), model.labels.extractor.nodes)[
        0
    ].any()


def test_each_variant_gives_another_loss():
    batch, shared = random_batch(TREE), dict(small().named_parameters())
    models = [small(graph=graph) for graph in GRAPHS]
    models.append(
        scrambled(UMPMG(Bert(BertConfig(40, 24, 1, 2, 8, 16)), TREE, models[0].config, 12))
    )
    models.append(small(state_query=True))
    for model in models:
        same = {
            name: p
            for name, p in model.named_parameters()
            if name in shared and p.shape == shared[name].shape
        }
        model.load_state_dict({name: shared[name] for name in same}, strict=False)
    assert len({round(model.loss(batch).item(), 5) for model in models}) == 8


@pytest.mark.parametrize("config", [{"beam": 1}, {"beam": 3}, {"beam": 3, "state_query": True}])
@pytest.mark.parametrize("lengths", [(5, 9, 3), (110, 4)])
def test_stepwise_scores_equal_the_training_pass_alone_and_in_a_batch(config, lengths):
    tree = Taxonomy(PATHS, several=True)
    model, batch = small(tree, **config), random_batch(tree, lengths)
    for text, sequence, total, seen in zip(texts_of(batch), *model.search(batch), strict=True):
        assert total.item() == pytest.approx(
            log_probability(model, text, list(written(sequence, tree))), abs=1e-4
        )
        alone, _, seen_alone = model.search(text)
        assert written(alone[0], tree) == written(sequence, tree)
        torch.testing.assert_close(seen_alone[0], seen)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_equals_brute_force(kind, seed):
    tree = random_tree(random.Random(seed), 5, **kind)
    model, text = small(tree, beam=64), random_batch(tree, (6,))
    best = max(legal_answers(tree), key=lambda labels: log_probability(model, text, list(labels)))
    assert written(model.search(text)[0][0], tree) == best


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_successors_allow_exactly_the_legal_answers(kind, seed):
    tree = random_tree(random.Random(seed), **kind)
    allowed = tree.successors()

    def walks(last):
        for label in allowed[last].nonzero()[:, 0].tolist():
            yield from [()] if label == tree.root else ((label, *rest) for rest in walks(label))

    assert sorted(walks(tree.root)) == sorted(legal_answers(tree))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_every_decoded_path_is_in_the_tree_even_if_the_model_never_wants_to_stop(kind, seed):
    tree = random_tree(random.Random(seed), 30, **kind)
    model = small(tree, 1, beam=1 + seed % 3)
    model.labels.bias.data[tree.root] = -20 * (seed % 2)
    for chosen in model.predict(random_batch(tree, range(3, 12))).chosen:
        tips = tree.tips(chosen[None])[0]
        assert torch.equal(tree.connected(chosen[None])[0], chosen) and tree.can_end[tips].all()
        assert (tips.sum() == 1 or tree.several) and (tips.any() or tree.empty)


def test_a_labels_probability_sums_the_prefixes_that_lead_to_it():
    model, text = small(beam=64), random_batch(TREE, (6,))
    wanted = []
    for path in TREE.paths:
        labels = TREE.labels([path])
        steps = model(text._replace(labels=[labels])).softmax(dim=-1)
        wanted.append(steps[range(len(labels)), labels].prod())
    torch.testing.assert_close(model.predict(text).probabilities[0], torch.stack(wanted))


def test_a_path_is_begun_only_if_there_is_room_to_finish_it():
    tree = Taxonomy([(str(top), "b", "c") for top in range(9)], several=True)
    for most_labels in range(3, 8):
        model = small(tree, most_labels)
        model.labels.bias.data = -50.0 * torch.arange(len(tree) + 1)  # the next, and never <EOS>
        (sequence,), _, _ = model.search(random_batch(tree, (6,)))
        assert sequence[-1] == tree.root and len(sequence) - 1 == 3 * (most_labels // 3 + 1)


def test_unconstrained_decoding_can_break_the_tree():
    model = small(unconstrained=True)
    model.labels.bias.data[TREE.index[PATHS[0]]] = 50
    paths = {
        TREE.paths[label] for label in model.predict(random_batch(TREE)).chosen[0].nonzero()[:, 0]
    }
    assert paths != with_ancestors(paths)


def test_a_text_whose_hypotheses_have_all_ended_is_searched_no_further():
    tree = Taxonomy([("a",), ("b", "c", "d", "e")])
    model, batch = small(tree, 4), random_batch(tree, range(3, 23))
    a, b = model(batch._replace(labels=[[]] * 20))[:, :2].T
    model.labels.bias.data[0] += (b - a).mean().item()  # so that some texts take either path

    rows_by_step = []
    model.positions.register_forward_hook(lambda _, __, out: rows_by_step.append(len(out)))
    deep = int(model.predict(batch).chosen[:, -1].sum())
    assert 0 < deep < 20 and rows_by_step == [20, 20, deep, deep, deep]
