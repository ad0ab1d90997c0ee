"""Train a classifier: python train.py --method hpt --data wos"""

import json
import random
import re
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

import benchmarks
import checkpoint
import pretrained
import summary
from baselines import Flat, HardPrompt, SoftPrompt
from bert import Bert, Config
from console import InputError, command, note
from corpora import Corpus, label_words
from data import Example, Specials, Splits, SplitTokens, Tokens, digest, learn_tokenizer
from hardware import Hardware
from hpt import HPT, Variant
from labeller import Labeller
from loop import Trainer, best_epoch
from options import OWN_FLAGS, fill_defaults, parse
from taxonomy import Taxonomy, with_ancestors
from ump_mg import UMPMG, Encoder, Sizes


def build_model(options: Namespace, tree: Taxonomy, tokenizer: Tokenizer, bert: Bert | None = None) -> Any:
    """The method's model, around `bert` or, for weights that are about to be loaded, around a blank one."""
    # A run folder from before a setting existed has that setting's default.
    own = {name: getattr(options, name, usual) for name, usual in OWN_FLAGS.get(options.method, {}).items()}
    if bert is None and options.config:
        bert = Bert(Config(**options.config))
    if options.method == "ump_mg":
        encoder = bert or Encoder(tokenizer.get_vocab_size(), options.max_length, Sizes(**own))
        return UMPMG(encoder, tree, Sizes(**own), max_steps=options.most_labels + tree.depth + 1)
    assert bert is not None
    specials = Specials.of(tokenizer)
    if options.method == "flat":
        return Flat(bert, tree)
    if options.method == "hard_prompt":
        return HardPrompt(bert, tree, specials, tokenizer.encode("The text is about", add_special_tokens=False).ids)
    if options.method == "soft_prompt":
        return SoftPrompt(bert, tree, specials)
    return HPT(bert, tree, specials, Variant(**own))


def start_from_names(model: Any, tree: Taxonomy, words: list[str], tokenizer: Tokenizer) -> None:
    """Tell a new prompt model what its labels are called."""

    def ids(name: str) -> list[int]:  # RoBERTa spells a word inside a sentence with its space
        return tokenizer.encode(" " + name, add_special_tokens=False).ids or [Specials.of(tokenizer).mask]

    if isinstance(model, HardPrompt):
        model.head_words[:] = torch.tensor([ids((re.findall(r"\w[\w']*", name) or [name])[-1])[0] for name in words])
        note(f"Hard prompt: {len(words)} labels share {len(model.head_words.unique())} head words")
    elif hasattr(model, "label_words") and model.bert.config.mlm_head:
        model.label_words.start(model.bert, [ids(name) for name in words])
    elif hasattr(model, "label_words"):
        note("This encoder has no MLM head: training without that loss, with label words from the encoded names.")
        above = [*words, ""]
        phrases = [f"{above[parent]} {name}" for parent, name in zip(tree.parent.tolist(), words, strict=True)]
        model.label_words.start(model.bert, [text.tolist() for text in Tokens(tokenizer, phrases, 32).texts])


def grow_tree(corpus: Corpus) -> Taxonomy:
    """The tree covers every split's labels. What a prediction may look like comes from training alone."""
    everywhere = {path for examples in corpus.splits.values() for example in examples for path in example.paths}
    answers = {example.paths for example in corpus.splits["train"]}
    if not any(answers):
        raise InputError("no training text has a label")
    stops = {path for paths in answers for path in paths}
    return Taxonomy([*corpus.listed, *everywhere], stops, several=max(map(len, answers)) > 1, empty=() in answers)


def tokenise(examples: list[Example], tokenizer: Tokenizer, limit: int, tree: Taxonomy) -> Tokens:
    labels = {paths: tree.labels(paths) for paths in {example.paths for example in examples}}
    return Tokens(tokenizer, [example.text for example in examples], limit, [labels[e.paths] for e in examples])


def read_data(options: Namespace) -> tuple[Splits, Taxonomy, str]:
    corpus = benchmarks.load(options)
    splits, data_digest = corpus.splits, digest(corpus.splits)
    options.given_taxonomy = bool(corpus.listed) and options.data not in benchmarks.PUBLIC
    if options.train_fraction < 1:  # HPT §5.6. The tree stays whole
        corpus.listed.extend({path for example in splits["train"] for path in example.paths})
        size = max(1, round(options.train_fraction * len(splits["train"])))
        splits["train"] = random.Random(options.seed).sample(splits["train"], size)
    return splits, grow_tree(corpus), data_digest


def start_model(options: Namespace, examples: list[Example], tree: Taxonomy, words: list[str]) -> tuple[Any, Tokenizer]:
    """A model that is ready to train on these examples. `options` gains all that `build_model` needs."""
    if options.encoder:
        bert, tokenizer = pretrained.load(options.encoder)
    else:
        bert, tokenizer = None, learn_tokenizer([example.text for example in examples])
    fill_defaults(options, bert.config if bert else None, len(examples))
    options.config = asdict(bert.config) if bert else None
    options.most_labels = max(len(with_ancestors(paths)) for paths in {example.paths for example in examples})
    torch.manual_seed(options.seed)
    model = build_model(options, tree, tokenizer, bert)
    start_from_names(model, tree, words, tokenizer)
    return model, tokenizer


def evaluate(labeller: Labeller, tokens: dict[str, Tokens], train_counts: Tensor) -> dict[str, Any]:
    """Test data is scored here alone: once, when the model has been chosen."""
    metrics: dict[str, Any] = {}
    for name in ("dev", "test"):
        outputs = labeller.outputs(tokens[name], progress=f"scoring {name}")
        scores = labeller.score(outputs, tokens[name], train_counts if name == "test" else None)
        metrics |= {name + rule: score for rule, score in scores.items()}
    return metrics


def train(options: Namespace) -> Path:
    hardware = Hardware(options.device, options.precision, training=True)
    checkpoint.check_free(options.out, options.resume)
    splits, tree, data_digest = read_data(options)  # first, so that a fault shows before an encoder is downloaded
    words = label_words(tree.paths, options.label_names, options.encoding)
    seen = [tree.index[label] for example in splits["train"] for label in with_ancestors(example.paths)]
    train_counts = torch.tensor(seen).bincount(minlength=len(tree))
    summary.describe_data(splits, tree, train_counts)

    model, tokenizer = start_model(options, splits["train"], tree, words)
    labeller, parameters = Labeller(model, tree, hardware), sum(p.numel() for p in model.parameters())
    hardware.prepare(labeller, options.compile)
    limit = options.max_length - len(model.prompt)  # long text is cut, the prompt never
    if limit < 3:
        raise InputError(f"--max-length {options.max_length} leaves no room beside a prompt of {len(model.prompt)}")
    tokens = {name: tokenise(examples, tokenizer, limit, tree) for name, examples in splits.items()}
    summary.describe_run(options, parameters, hardware, tokens["train"], tokenizer)
    if getattr(options, "split_words", False):
        tokens["train"] = SplitTokens(tokens["train"], tokenizer)

    files = {
        "settings.json": {"format": checkpoint.FORMAT, **vars(options), "data_digest": data_digest},
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "taxonomy.json": {key: getattr(tree, key) for key in ("paths", "stops", "several", "empty")} | {"words": words},
    }
    stem = Path("runs", f"{options.method}-{Path(options.data).stem}")
    with checkpoint.run_folder(options.out, stem, files) as folder:
        if (folder / "metrics.json").exists():
            note("This run has finished already.")
            checkpoint.remove(folder, ["resume.pt"])
            return folder
        history = Trainer(labeller, options).fit(tokens["train"], tokens["dev"], folder)
        labeller.load_state_dict(checkpoint.read(folder / "model.pt"))
        labeller.hardware = Hardware(options.device, options.precision)  # as predict.py will run it
        metrics = evaluate(labeller, tokens, train_counts)
        metrics["best_epoch"], metrics["parameters"] = best_epoch(history, options.schedule), parameters
        metrics["seconds"] = sum(line["seconds"] for line in history)
        checkpoint.write(folder / "metrics.json", metrics)
        checkpoint.remove(folder, ["resume.pt"])

    summary.print_scores({"dev": metrics["dev"], "test": metrics["test"], "test, s > 0": metrics.get("test_threshold")})
    rows = range(len(splits["test"]))[:: 1 + len(splits["test"]) // 3]
    summary.print_examples([splits["test"][row].text for row in rows], labeller.answers(tokens["test"].subset(rows)))
    return folder


@command()
def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    summary.suggest(train(options), options)


if __name__ == "__main__":
    main()
