import hashlib
import io
import json
import zipfile

import pytest
from conftest import failure, parse

import train
from support import download, named_data
from support.cli import InputError
from support.dataset import load_dataset


def load(name, folder):
    return named_data.load(parse(["--data", name, "--data-dir", str(folder)]))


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


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def server(loopback, monkeypatch):
    """Both sources of WOS."""
    archive, mirrored = zipfile.ZipFile(io.BytesIO(wos_zip())), io.BytesIO()
    files = {name.split("/")[1]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(mirrored, "w") as texts:
        texts.writestr("X.txt", files["X.txt"])
    loopback.files = {
        "/wos": wos_zip(),
        "/mirror/X.zip": mirrored.getvalue(),
        "/mirror/YL1.txt": files["YL1.txt"],
        "/mirror/YL2.txt": files["YL2.txt"],
    }
    checksums = {name: sha256(content) for name, content in files.items()}
    monkeypatch.setattr(download, "SHA256", checksums | {"WebOfScience.zip": sha256(wos_zip())})
    monkeypatch.setattr(download, "PAUSES", [0, 0, 0])
    monkeypatch.setattr(named_data, "WOS", loopback.url + "/wos")
    monkeypatch.setattr(named_data, "WOS_MIRROR", loopback.url + "/mirror/")
    return loopback


def test_the_published_split():
    split = named_data.published_split(46_985)
    assert [len(split[name]) for name in ("train", "dev", "test")] == [30_070, 7_518, 9_397]
    assert (
        hashlib.sha256(json.dumps(split, sort_keys=True).encode()).hexdigest()
        == "39e4767912226e706dd3d6fa56a753c796f7f34d73193d2e47a471b017c479a0"
    )


def test_wos_is_downloaded_once(server, tmp_path, capsys):
    corpus = load("wos", tmp_path)
    assert corpus == load("wos", tmp_path) and server.agents == ["nanohtc"]
    assert len(load_dataset(parse(["--data", "wos", "--data-dir", tmp_path])).tree) == 141
    areas = [example.paths[0][1] for example in sorted(sum(corpus.splits.values(), []))]
    assert areas == ["Computer vision", "Electrical generator"] + ["Analog signal processing"] * 8
    assert "not comparable" in capsys.readouterr().err


def test_a_download_is_tried_again(server, tmp_path):
    server.faults["/wos"] = [503, "cut off"]
    assert sum(map(len, load("wos", tmp_path).splits.values())) == 10
    assert server.asked == ["/wos"] * 3


def test_the_second_source_gives_the_same_corpus(server, tmp_path):
    published = load("wos", tmp_path / "a")
    server.faults["/wos"] = [403] * 3
    assert load("wos", tmp_path / "b") == published
    assert server.asked[-1] == "/mirror/X.zip"
    server.files = {}
    assert load("wos", tmp_path / "b") == published


@pytest.mark.parametrize("file", ["X.txt", "YL1.txt", "YL2.txt"])
def test_the_second_source_is_checked_too(file, server, tmp_path):
    del server.files["/wos"]
    download.SHA256[file] = sha256(b"other rows")
    with pytest.raises(InputError, match="could not download"):
        load("wos", tmp_path)
    assert not list(tmp_path.rglob("X.txt"))


@pytest.mark.parametrize("cause", ["cut off", "checksum"])
def test_a_bad_download_leaves_nothing_and_says_what_to_do(server, cause, tmp_path):
    server.files = {"/wos": wos_zip()[:-5]}
    server.faults["/wos"] = ["cut off"] * 3 if cause == "cut off" else []
    message = failure(
        train.main,
        ["--data", "wos", "--data-dir", tmp_path, "--encoder", tmp_path, "--out", tmp_path / "run"],
    )
    assert all(
        part in message
        for part in (cause, named_data.WOS, str(tmp_path / "wos"), "python train.py")
    )
    assert not list(tmp_path.iterdir())


def test_unpacked_files_of_unequal_length(tmp_path):
    zipfile.ZipFile(io.BytesIO(wos_zip(9))).extractall(tmp_path / "wos")
    with pytest.raises(InputError, match="9, 10 and 10 rows"):
        load("wos", tmp_path)


def test_clinc150_and_goemotions(tmp_path):
    files = {
        "clinc150/domains.json": '{"home": ["alarm"]}',
        "clinc150/data_full.json": json.dumps(
            {key: [[key, "alarm"]] for key in ("train", "val", "test", "oos_val")}
        ),
        "goemotions/emotions.txt": "grief\nneutral",
        **{f"goemotions/{name}.tsv": '"a ""b"""\t0,1\tid\n' for name in ("train", "dev", "test")},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert load("clinc150", tmp_path).splits["dev"] == [("val", (("home", "alarm"),))]
    assert load("goemotions", tmp_path).splits["test"] == [
        ('a "b"', (("negative", "sadness", "grief"), ("neutral",)))
    ]


def test_a_licensed_corpus_says_how_to_get_it(tmp_path):
    with pytest.raises(InputError, match="LDC2008T19.*nyt.taxonomy"):
        load("nyt", tmp_path)


def test_the_built_in_example():
    dataset = load_dataset(parse([]))
    examples, tree = sum(dataset.splits.values(), []), dataset.tree
    assert len({example.text for example in examples}) >= 1500 and tree.depth == 3
    assert sum(len(example.paths) == 2 for example in examples) / len(examples) == pytest.approx(
        1 / 12, abs=0.02
    )
    assert sum(path[-1] == "Late" for path in tree.paths) == 2
