import pytest
import torch
from conftest import PATHS, random_batch, scrambled, texts_of

from baselines import Flat, HardPrompt, SoftPrompt
from bert import Bert, Config
from data import Specials
from hpt import HPT, Variant, embed, write_prompt
from losses import zmlce
from taxonomy import Taxonomy

TREE, SPECIALS = Taxonomy(PATHS), Specials(3, 4, [0, 1, 2, 3, 4])


def small_bert(head=True):
    torch.manual_seed(0)
    return Bert(Config(40, 16, 2, 2, 24, 128, mlm_head=head))


def small_hpt(head=True, **variant):
    return scrambled(HPT(small_bert(head), TREE, SPECIALS, Variant(**variant)), 0.4)


def test_prompt_is_eq_1_and_2():
    model, batch = small_hpt(), random_batch(TREE, (3, 4))
    ids, lengths = write_prompt(batch, model.prompt)
    prompt = [41, 40, 42, 40, 43, 40, 3]
    assert ids.tolist() == batch.ids[:3].tolist() + prompt + batch.ids[3:].tolist() + prompt
    assert lengths.tolist() == [10, 11]
    x, t, words = (
        embed(model.bert, ids, torch.cat([model.pred, model.templates])),
        model.templates,
        model.bert.words.weight,
    )
    torch.testing.assert_close(
        x[2:10], torch.stack([words[3], t[0], *model.pred, t[1], *model.pred, t[2], *model.pred, words[3]])
    )
    assert model.maskable(ids).nonzero()[:, 0].tolist() == [1, 11, 12]


def test_starting_values():
    model = HPT(small_bert(), TREE, SPECIALS, Variant())
    model.label_words.start(model.bert, [[7, 9], *[[5]] * (len(TREE) - 1)])
    words = model.bert.words.weight
    torch.testing.assert_close(model.label_words.vectors[:2], torch.stack([(words[7] + words[9]) / 2, words[5]]))
    assert torch.equal(model.pred[0], words[4]) and model.pred.data_ptr() != words[4].data_ptr()


def test_each_slot_scores_its_level():
    model, batch = small_hpt(), random_batch(TREE, (4,))
    ids, lengths = write_prompt(batch, model.prompt)
    h = model.bert.transform(model.bert(embed(model.bert, ids, torch.cat([model.pred, model.inject()[0]])), lengths))
    words = model.label_words
    wanted = [words.vectors[y] @ h[3 + 2 * len(path)] + words.bias[y] for y, path in enumerate(TREE.paths)]
    torch.testing.assert_close(model.predict(batch)[0], torch.stack(wanted))


def test_loss_is_eq_11():
    model, batch = small_hpt(no_mlm=True), random_batch(TREE, (60, 50))
    levels = zmlce(model.predict(batch), TREE.multi_hot(batch.labels), TREE.on_level)
    torch.testing.assert_close(model.loss(batch), levels)
    model.variant.no_mlm = False
    assert torch.autograd.grad(model.loss(batch), model.bert.word_bias)[0].any()


def test_gradient_reaches_the_label_words_through_the_templates():
    def heard(**variant):
        model = small_hpt(**variant)
        return torch.autograd.grad(model.inject()[0][0].sum(), model.label_words.vectors)[0].any(dim=1).tolist()

    assert heard() == (TREE.level == 0).tolist()
    assert heard(graph_layers=2) == (TREE.level <= 1).tolist()
    assert not any(heard(one_way_edges=True))


def test_each_ablation_changes_the_loss():
    switches = ["no_constraint", "no_injection", "bce", "no_mlm", "pooled_loss", "one_way_edges"]
    variants = [{}, *({name: True} for name in switches), {"graph_layers": 2}, {"graph_heads": 2}]
    variants += [{"connections": "random"}, {"connections": "depth_increasing"}]
    batch, shared, found = random_batch(TREE, (30, 20)), dict(small_hpt().named_parameters()), set()
    for variant in variants:
        model = small_hpt(**variant)
        for name, parameter in model.named_parameters():
            parameter.data = shared.get(name, parameter).data.view_as(parameter)
        torch.manual_seed(1)
        found.add(round(model.loss(batch).item(), 5))
    assert len(found) == len(variants)


def test_random_connections_join_one_other_level():
    joined = small_hpt(connections="random").adjacency[len(TREE) :, : len(TREE)]
    assert (joined.sum(dim=0) == 2).all() and joined[TREE.on_level].all()


def hard_prompt():
    model = HardPrompt(small_bert(), TREE, SPECIALS, [8, 9])
    model.head_words[:] = torch.arange(len(TREE)) + 10
    return model


@pytest.mark.parametrize(
    "make",
    [
        small_hpt,
        lambda: small_hpt(head=False),
        lambda: Flat(small_bert(), TREE),
        hard_prompt,
        lambda: SoftPrompt(small_bert(), TREE, SPECIALS),
    ],
)
@pytest.mark.parametrize("lengths", [(5, 9, 3), (110, 4)])
def test_a_text_scores_the_same_alone_and_in_a_batch(make, lengths):
    model, batch = scrambled(make()), random_batch(TREE, lengths)
    torch.testing.assert_close(model.predict(batch), torch.cat([model.predict(text) for text in texts_of(batch)]))


def test_hard_prompt_scores_are_mlm_scores():
    model, batch = scrambled(hard_prompt()), random_batch(TREE, (4,))
    ids, bert = torch.tensor([*batch.ids, 8, 9, 4, 3]), model.bert
    scores = bert.word_scores(bert.transform(bert(bert.embed(ids), torch.tensor([8]))))
    torch.testing.assert_close(model.predict(batch)[0], scores[6, model.head_words])
