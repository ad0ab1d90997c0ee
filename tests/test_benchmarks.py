import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import failure

import benchmarks
import train
from console import InputError
from options import parse


def load(name, folder):
    return benchmarks.load(parse(["--data", name, "--data-dir", str(folder)]))


def wos_zip(rows=10):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, cells in {
            "X": [f"text\x85\u2028\x0c{i}" for i in range(rows)],
            "YL1": "0" + "1" * 9,
            "YL2": "0" + "9" * 9,
        }.items():
            archive.writestr(zipfile.ZipInfo(f"WOS46985/{name}.txt"), "\r\n".join(cells))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        body, missing, agents = wos_zip(), 0, []

        def do_GET(self):
            self.agents.append(self.headers["User-Agent"])
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.body) + self.missing))
            self.end_headers()
            self.wfile.write(self.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(benchmarks, "WOS", f"http://127.0.0.1:{http.server_port}/wos")
        monkeypatch.setitem(benchmarks.SHA256, "WebOfScience.zip", hashlib.sha256(Handler.body).hexdigest())
        yield Handler
        http.shutdown()


def test_the_published_split():
    split = benchmarks.published_split(46_985)
    assert [len(split[name]) for name in ("train", "dev", "test")] == [30_070, 7_518, 9_397]
    assert (
        hashlib.sha256(json.dumps(split, sort_keys=True).encode()).hexdigest()
        == "39e4767912226e706dd3d6fa56a753c796f7f34d73193d2e47a471b017c479a0"
    )


def test_wos_is_downloaded_once(server, tmp_path, capsys):
    corpus = load("wos", tmp_path)
    assert corpus == load("wos", tmp_path) and server.agents == ["nanohtc"]
    assert len(train.grow_tree(corpus)) == 141
    areas = [example.paths[0][1] for example in sorted(sum(corpus.splits.values(), []))]
    assert areas == ["Computer vision", "Electrical generator"] + ["Analog signal processing"] * 8
    assert "not comparable" in capsys.readouterr().err


@pytest.mark.parametrize("missing, cause", [(5, "cut off"), (0, "checksum")])
def test_a_bad_download_leaves_nothing_and_says_what_to_do(server, missing, cause, tmp_path):
    server.body, server.missing = server.body[:-5], missing
    message = failure(
        train.main, ["--data", "wos", "--data-dir", tmp_path, "--encoder", tmp_path, "--out", tmp_path / "run"]
    )
    assert all(part in message for part in (cause, benchmarks.WOS, str(tmp_path / "wos"), "python train.py"))
    assert [path.name for path in tmp_path.rglob("*")] == ["wos"]


def test_unpacked_files_of_unequal_length(tmp_path):
    zipfile.ZipFile(io.BytesIO(wos_zip(9))).extractall(tmp_path / "wos")
    with pytest.raises(InputError, match="9, 10 and 10 rows"):
        load("wos", tmp_path)


def test_clinc150_and_goemotions(tmp_path):
    files = {
        "clinc150/domains.json": '{"home": ["alarm"]}',
        "clinc150/data_full.json": json.dumps({key: [[key, "alarm"]] for key in ("train", "val", "test", "oos_val")}),
        "goemotions/emotions.txt": "grief\nneutral",
        **{f"goemotions/{name}.tsv": '"a ""b"""\t0,1\tid\n' for name in ("train", "dev", "test")},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert load("clinc150", tmp_path).splits["dev"] == [("val", (("home", "alarm"),))]
    assert load("goemotions", tmp_path).splits["test"] == [('a "b"', (("negative", "sadness", "grief"), ("neutral",)))]


def test_a_licensed_corpus_says_how_to_get_it(tmp_path):
    with pytest.raises(InputError, match="LDC2008T19.*nyt.taxonomy"):
        load("nyt", tmp_path)


def test_the_built_in_example(tmp_path):
    corpus = load("shop", tmp_path)
    examples, tree = sum(corpus.splits.values(), []), train.grow_tree(corpus)
    assert len({example.text for example in examples}) >= 1500 and tree.depth == 3
    assert sum(len(example.paths) == 2 for example in examples) / len(examples) == pytest.approx(1 / 12, abs=0.02)
    assert sum(path[-1] == "Late" for path in tree.paths) == 2
