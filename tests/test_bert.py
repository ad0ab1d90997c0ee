import json
import os
import shutil

import pytest
import torch
import transformers
from conftest import from_hub, scrambled, write_encoder
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence

import pretrained
from bert import Bert, BertConfig, read_safetensors
from data import Batch, Specials, Tokens
from support.cli import InputError


def compare(ours, theirs, lengths, atol=1e-4):
    texts = [torch.randint(5, ours.config.vocabulary, (n,)) for n in lengths]
    batch, ids = (
        Batch.of([text.tolist() for text in texts]),
        pad_sequence(texts, True, theirs.config.pad_token_id),
    )
    real = ids != theirs.config.pad_token_id
    with torch.no_grad():
        wanted = theirs.eval()(ids, attention_mask=real, output_hidden_states=True)
        h = ours(ours.embed(batch.ids), batch.lengths)
        torch.testing.assert_close(h, wanted.hidden_states[-1][real], atol=atol, rtol=1e-4)
        if ours.config.mlm_head:
            torch.testing.assert_close(
                ours.word_scores(ours.transform(h)), wanted.logits[real], atol=5 * atol, rtol=1e-4
            )


@pytest.mark.parametrize(
    "kind",
    [
        "BertForMaskedLM",
        "BertForPreTraining",
        "BertModel",
        "RobertaForMaskedLM",
        "XLMRobertaForMaskedLM",
    ],
)
@pytest.mark.parametrize("lengths", [(3, 11, 7), (120, 4, 99)])
def test_equals_transformers(kind, lengths, encoder, tmp_path):
    model = getattr(transformers, kind)
    config = model.config_class(
        vocab_size=50,
        hidden_size=24,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=40,
        max_position_embeddings=130,
    )
    scrambled(model(config)).save_pretrained(tmp_path)
    shutil.copy(encoder / "vocab.txt", tmp_path)
    ours, _ = pretrained.load(str(tmp_path))
    assert ours.config.mlm_head == (kind != "BertModel")
    reference = (
        transformers.AutoModelForMaskedLM if ours.config.mlm_head else transformers.AutoModel
    )
    compare(ours, reference.from_pretrained(tmp_path), lengths)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["tiny", "minilm", "base"])
def test_real_weights_and_tokens(name):
    ours, tokenizer = from_hub(name)
    folder = pretrained.find(name, "config.json").parent
    reference = transformers.BertForMaskedLM if ours.config.mlm_head else transformers.BertModel
    compare(ours, reference.from_pretrained(folder), (5, 40, 17), atol=2e-4)
    theirs, long = (
        transformers.BertTokenizer.from_pretrained(folder),
        "Crohn's naïve T-cells (n=42) 分类 rose by 3.5%. " * 40,
    )
    assert tokenizer.encode(long).ids == theirs(long)["input_ids"]
    assert (
        Tokens(tokenizer, [long], 300).texts[0].tolist()
        == theirs(long, truncation=True, max_length=300)["input_ids"]
    )
    assert (
        tokenizer.encode(" HIV/AIDS", add_special_tokens=False).ids
        == theirs("HIV/AIDS")["input_ids"][1:-1]
    )
    assert Specials.of(tokenizer)[:2] == (theirs.sep_token_id, theirs.mask_token_id)


def test_last_layer_at_some_rows_equals_all_rows_gradients_too():
    bert, lengths, rows = (
        scrambled(Bert(BertConfig(9, 12, 2, 3, 20, 16))),
        torch.tensor([4, 7, 2]),
        torch.tensor([12, 0, 3, 11]),
    )
    x, weights = torch.randn(13, 12, requires_grad=True), torch.randn(4, 12)
    results = [bert(x, lengths, rows), bert(x, lengths)[rows]]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad((h * weights).sum(), [x, *bert.layers.parameters()]) for h in results)
    )


def test_dropout_is_on_the_embeddings_and_on_each_block():
    bert = scrambled(Bert(BertConfig(9, 12, 1, 3, 20, 16, dropout=1.0))).train()
    (layer,) = bert.layers
    wanted = layer.norm2(layer.norm1(torch.zeros(4, 12)))
    torch.testing.assert_close(bert(torch.randn(4, 12), torch.tensor([4])), wanted)


def test_a_config_without_eps_or_dropout_gets_berts(tmp_path):
    file = write_encoder(tmp_path) / "config.json"
    stated, published = pretrained.read_config(file), json.loads(file.read_text())
    del published["layer_norm_eps"], published["hidden_dropout_prob"]
    file.write_text(json.dumps(published))
    assert pretrained.read_config(file) == stated


def test_safetensors_of_each_type(tmp_path):
    tensors = {
        str(t): torch.randn(3, 5).to(t)
        for t in (torch.float32, torch.float16, torch.bfloat16, torch.float64)
    }
    unused = {"mask": torch.ones(3).bool(), "ids": torch.ones(3).int(), "empty": torch.ones(0, 4)}
    save_file(tensors | unused, tmp_path / "x", metadata={"format": "pt"})
    torch.testing.assert_close(read_safetensors(tmp_path / "x"), tensors)


def test_old_names_in_a_bin_file(encoder, tmp_path):
    folder = shutil.copytree(
        encoder, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors")
    )
    weights = load_file(encoder / "model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for k, v in weights.items()
    }
    torch.save(old, folder / "pytorch_model.bin")
    torch.testing.assert_close(
        *(pretrained.load(str(f))[0].state_dict() for f in (folder, encoder))
    )


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_weight_file_runs_no_code(encoder, tmp_path):
    folder = shutil.copytree(
        encoder, tmp_path / "e", ignore=shutil.ignore_patterns("*.safetensors")
    )
    torch.save({"x": Trap(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pytorch_model.bin"):
        pretrained.load(str(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [0, 4, 100, -4])
def test_cut_off_weights_are_named(size, tmp_path):
    file = write_encoder(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match="model.safetensors is cut off"):
        pretrained.load(str(tmp_path))


@pytest.mark.parametrize(
    "change, named",
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"hidden_act": "relu"}, "relu"),
        ({"num_hidden_layers": 1}, "layer.1"),
        ({"num_hidden_layers": 3}, "layer.2"),
    ],
)
def test_another_architecture_is_named(change, named, tmp_path):
    file = write_encoder(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=named):
        pretrained.load(str(tmp_path))


def test_stored_padding_is_cleared_and_case_is_kept(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncat\nCat")
    tokenizer = pretrained.read_tokenizer(str(tmp_path), tmp_path / "vocab.txt")
    tokenizer.enable_padding(length=9)
    tokenizer.enable_truncation(3)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert pretrained.read_tokenizer(str(tmp_path), tmp_path / "tokenizer.json").encode(
        "cat Cat"
    ).ids == [2, 5, 6, 3]
