import json
import os
import random
import string
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

import pretrained
import train
from data import Batch
from support import flags as command_line
from support.cli import InputError
from support.run_folder import read
from taxonomy import Taxonomy

# Some mirrors of the hub have this set to decades, which overflows in the client's sockets.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

ROOT = Path(__file__).parent.parent
PATHS = [
    ("animal", "cat", "kitten"),
    ("animal", "cat", "other"),
    ("animal", "dog"),
    ("plant", "tree", "oak"),
    ("plant", "tree", "other"),
    ("stone",),
]
WORDS = ["purr", "meow", "bark", "acorn", "leaf", "rock"]  # each gives one path away
FILLER = "the a is about text of it we saw here there today big small".split()  # noqa: SIM905


def parse(argv):
    return command_line.parse([str(word) for word in argv], train.METHODS)


def metrics(folder):
    return read(folder / "metrics.json")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def scrambled(model, deviation=0.2):
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=deviation)
    return model.eval()


def random_tree(draw, labels=7, **kind):
    paths = [()]
    for name in range(labels):
        paths.append((*draw.choice(paths), str(name)))
    return Taxonomy(paths, [path for path in paths[1:] if draw.random() < 0.3], **kind)


def random_batch(tree, lengths=(5, 9, 3), vocabulary=40):
    texts = [[2, *torch.randint(5, vocabulary, (n - 2,)).tolist(), 3] for n in lengths]
    ends = [path for path, can_end in zip(tree.paths, tree.can_end, strict=True) if can_end]
    return Batch.of(texts, [tree.labels([ends[i % len(ends)]]) for i in range(len(texts))])


def texts_of(batch):
    return [
        Batch.of([ids.tolist()], [labels])
        for ids, labels in zip(batch.ids.split(batch.lengths.tolist()), batch.labels, strict=True)
    ]


def write_encoder(folder, head=True):
    """A small BERT with a bare vocab.txt, saved by transformers."""
    from transformers import BertConfig, BertForMaskedLM, BertModel

    letters = [prefix + letter for letter in string.ascii_lowercase for prefix in ("", "##")]
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *letters,
        *WORDS,
        *FILLER,
        *sorted({n for p in PATHS for n in p}),
    ]
    words = list(dict.fromkeys(words))
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=48,
        max_position_embeddings=128,
    )
    torch.manual_seed(0)
    (BertForMaskedLM if head else BertModel)(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def sentence_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("sentence_encoder"), head=False)


def write_corpus(path, rows=240, several=False):
    draw = random.Random(0)
    with path.open("w") as file:
        for _ in range(rows):
            own = draw.sample(range(len(PATHS)), 2 if several and draw.random() < 0.3 else 1)
            words = draw.sample(FILLER, 3) + [WORDS[i] for i in own]
            print(
                json.dumps(
                    {
                        "text": " ".join(draw.sample(words, len(words))),
                        "labels": [PATHS[i] for i in own],
                    }
                ),
                file=file,
            )
    return path


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus") / "toy.jsonl")


@pytest.fixture(scope="session")
def flags(encoder, corpus):
    """The command line of a small run."""

    def flags(method, out, *more):
        own = (
            ["--width", 32, "--layers", 1]
            if method == "ump_mg"
            else ["--encoder", encoder, "--new-lr-factor", 2]
        )
        epochs = 24 if method == "hpt" else 12  # a random encoder must learn its words first
        common = [
            "--method",
            method,
            "--data",
            corpus,
            "--out",
            out,
            "--epochs",
            epochs,
            "--batch-size",
            16,
            "--lr",
            5e-3,
        ]
        return [
            str(word)
            for word in [*common, "--device", "cpu", "--precision", "float32", *own, *more]
        ]

    return flags


@pytest.fixture(scope="session")
def runs(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        method: train.train(parse(flags(method, folder / method))).path
        for method in ("hpt", "ump_mg")
    }


class Handler(BaseHTTPRequestHandler):
    """Serves the server's `files`, after using up a path's `faults`: statuses, or "cut off"."""

    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.server.agents.append(self.headers["User-Agent"])
        faults = self.server.faults.get(self.path)
        fault = faults.pop(0) if faults else None
        body = self.server.files.get(self.path, b"")
        self.send_response(fault if isinstance(fault, int) else 200 if body else 404)
        self.send_header("Content-Length", str(len(body) + (fault == "cut off")))
        self.send_header("ETag", f'"{hash(body):x}"')  # these three are for the hub's client
        self.send_header("X-Repo-Commit", "0" * 40)
        if not body and not fault:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def loopback(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked, server.agents = {}, {}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def from_hub(name):
    try:
        pretrained.find(name, "config.json")
    except InputError:
        pytest.skip(f"{name} is neither cached nor reachable")
    return pretrained.load(name)


def failure(main, argv):
    """The one line with which a command stops."""
    with pytest.raises(SystemExit) as stopped:
        main([str(word) for word in argv])
    assert "\n" not in stopped.value.code
    return stopped.value.code
