import math

import pytest
import torch
from conftest import PATHS, random_batch, scrambled, texts_of
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from baselines import Flat, HardPrompt, SoftPrompt, head_words
from bert import Bert, BertConfig
from data import Specials
from hpt import HPT, HPTConfig, LabelWords, connections, embed, write_prompt
from losses import mask_words
from support.sentence_encoder import SentenceBert
from taxonomy import Taxonomy

TREE = Taxonomy(PATHS)
SPECIALS = Specials(3, 4, [0, 1, 2, 3, 4])
SPECIAL_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*SPECIAL_WORDS, "The", "text", "is", "about", *sorted(set(TREE.names)), "men's", "-"]
TOKENIZER = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
TOKENIZER.add_special_tokens(SPECIAL_WORDS)
TOKENIZER.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
TOKENIZER.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))


def small_bert(head=True):
    torch.manual_seed(0)
    return Bert(BertConfig(40, 16, 2, 2, 24, 128, mlm_head=head))


def new_hpt(head=True, **config):
    model = HPT(small_bert(head), TREE, SPECIALS, LabelWords(len(TREE), 16), HPTConfig(**config))
    if not head:
        model.bert = SentenceBert(model.bert, len(model.prompt))
    return model


def small_hpt(head=True, **config):
    return scrambled(new_hpt(head, **config), 0.4)


def soft_prompt():
    return SoftPrompt(small_bert(), TREE, SPECIALS, LabelWords(len(TREE), 16))


def hard_prompt():
    return HardPrompt(small_bert(), TREE, TOKENIZER)


def all_states(model, ids, templates):
    """Of one prompted text, with no row left out."""
    x = embed(model.bert, ids, torch.cat([model.pred, templates]))
    return model.bert.transform(model.bert(x, torch.tensor([len(ids)])))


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
        x[2:10],
        torch.stack([words[3], t[0], *model.pred, t[1], *model.pred, t[2], *model.pred, words[3]]),
    )
    assert model.is_text(ids).nonzero()[:, 0].tolist() == [1, 11, 12]


def test_starting_values():
    model = new_hpt()
    words = model.bert.words.weight
    tree = Taxonomy(PATHS, names=["cat dog", *TREE.names[1:]])
    model.label_words.start(model.bert, TOKENIZER, tree)
    cat, dog = words[WORDS.index("cat")], words[WORDS.index("dog")]
    wanted = torch.stack([(cat + dog) / 2, cat])
    torch.testing.assert_close(model.label_words.vectors[:2], wanted)
    assert not model.label_words.bias.any()
    assert torch.equal(model.pred[0], words[4]) and model.pred.data_ptr() != words[4].data_ptr()
    assert model.templates.std().item() == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("config", [{}, {"no_injection": True}, {"no_constraint": True}])
def test_each_slot_scores_its_level(config):
    model, batch = small_hpt(**config), random_batch(TREE, (4,))
    ids, _ = write_prompt(batch, model.prompt)
    h = all_states(model, ids, model.templates if "no_injection" in config else model.inject()[0])
    slots = [5, 7, 9]
    if "no_constraint" in config:
        assert ids[4:].tolist() == [41, 42, 43, 40, 3]
        slots = [7, 7, 7]
    v, b = model.label_words.vectors, model.label_words.bias
    wanted = [v[y] @ h[slots[len(path) - 1]] + b[y] for y, path in enumerate(TREE.paths)]
    torch.testing.assert_close(model.predict(batch)[0], torch.stack(wanted))


def test_injection_is_eq_5():
    model = small_hpt(graph_layers=2)
    g = torch.cat([model.label_words.vectors, model.templates])
    for layer in model.gat:
        g, _ = layer(g, model.adjacency)
    torch.testing.assert_close(model.inject()[0], model.templates + g[len(TREE) :])


def eq_10(scores, positives, labels):
    negative = sum(math.exp(scores[i]) for i in labels if i not in positives)
    positive = sum(math.exp(-scores[j]) for j in labels if j in positives)
    return math.log(1 + negative) + math.log(1 + positive)


@pytest.mark.parametrize("config", [{}, {"no_mlm": True}, {"pooled_loss": True}, {"bce": True}])
def test_loss_is_eq_11(config):
    model, batch = small_hpt(**config), random_batch(TREE, (60,))
    words, _ = write_prompt(batch, model.prompt)
    maskable = torch.zeros(len(words), dtype=torch.bool)
    maskable[1:59] = "no_mlm" not in config
    torch.manual_seed(1)
    ids, masked = mask_words(words, maskable, 4, 40)

    h = all_states(model, ids, model.inject()[0])
    by_slot = model.label_words(h[[61, 63, 65]])
    scores = [by_slot[len(path) - 1, y].item() for y, path in enumerate(TREE.paths)]
    groups = [level.tolist() for level in TREE.levels]
    if "pooled_loss" in config:
        groups = [range(len(TREE))]
    if "bce" in config:
        groups = [[y] for y in range(len(TREE))]
    wanted = sum(eq_10(scores, batch.labels[0], labels) for labels in groups)
    if "no_mlm" not in config:
        surprise = -model.bert.word_scores(h).log_softmax(dim=1)[masked, words[masked]]
        wanted += surprise.mean().item()

    torch.manual_seed(1)
    assert model.loss(batch).item() == pytest.approx(wanted, rel=1e-5)


def test_gradient_reaches_the_label_words_through_the_templates():
    def heard(**variant):
        model = small_hpt(**variant)
        return (
            torch.autograd.grad(model.inject()[0][0].sum(), model.label_words.vectors)[0]
            .any(dim=1)
            .tolist()
        )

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


def test_connections():
    tree = Taxonomy([("a", "b", "c"), ("d",)])
    assert connections(tree, "level").int().tolist() == [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]
    increasing = connections(tree, "depth_increasing")
    assert increasing.int().tolist() == [[1, 0, 0, 1], [1, 1, 0, 1], [1, 1, 1, 1]]
    deep = Taxonomy([tuple("abcde")])
    for _ in range(9):
        joined = connections(deep, "random")
        assert (joined.sum(dim=0) == 2).all() and joined[deep.on_level].all()


@pytest.mark.parametrize(
    "make",
    [
        small_hpt,
        lambda: small_hpt(head=False),
        lambda: Flat(small_bert(), TREE),
        hard_prompt,
        soft_prompt,
    ],
)
@pytest.mark.parametrize("lengths", [(5, 9, 3), (110, 4)])
def test_a_text_scores_the_same_alone_and_in_a_batch(make, lengths):
    model, batch = scrambled(make()), random_batch(TREE, lengths)
    torch.testing.assert_close(
        model.predict(batch), torch.cat([model.predict(text) for text in texts_of(batch)])
    )


def test_hard_prompt_scores_are_mlm_scores():
    model, batch = scrambled(hard_prompt()), random_batch(TREE, (4,))
    ids, bert = torch.tensor([*batch.ids, 5, 6, 7, 8, 4, 3]), model.bert
    scores = bert.word_scores(bert.transform(bert(bert.embed(ids), torch.tensor([10]))))
    torch.testing.assert_close(
        model.predict(batch)[0], scores[8, list(map(WORDS.index, TREE.names))]
    )


def test_the_head_word_is_a_names_last_word():
    heads = head_words(TOKENIZER, ["cat", "cat (dog)", "oak men's", "-"])
    assert [WORDS[i] for i in heads] == ["cat", "dog", "men's", "-"]


def test_the_soft_prompt_has_eight_templates_and_reads_its_mask():
    assert soft_prompt().templates.std().item() == pytest.approx(0.02, rel=0.3)
    model, batch = scrambled(soft_prompt()), random_batch(TREE, (4,))
    words = model.bert.words.weight
    x = torch.cat([words[batch.ids], model.templates, words[[4, 3]]])
    h = model.bert.transform(model.bert(x, torch.tensor([14])))
    torch.testing.assert_close(model.predict(batch), model.label_words(h[12:13]))


def test_flat_reads_cls_starts_at_odds_of_1_to_n_and_trains_with_bce():
    model, batch = Flat(small_bert(), TREE), random_batch(TREE, (4,))
    assert model.linear.bias.exp().tolist() == pytest.approx([1 / len(TREE)] * len(TREE))
    scores = scrambled(model).linear(model.bert(model.bert.embed(batch.ids), batch.lengths)[0])
    torch.testing.assert_close(model.predict(batch)[0], scores)
    wanted = sum(eq_10(scores.tolist(), batch.labels[0], [y]) for y in range(len(TREE)))
    assert model.loss(batch).item() == pytest.approx(wanted, rel=1e-5)
