"""The corpora that `--data` knows by name: where each comes from, and its published labels and split."""

import hashlib
import http.client
import json
import math
import urllib.request
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from checkpoint import whole
from console import InputError, note
from corpora import Corpus, deepest, read_corpus
from data import Example
from tables import read_csv, read_lines
from taxonomy import Label

HERE = Path(__file__).parent
CLINC = "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/"
GOEMOTIONS = (
    "https://raw.githubusercontent.com/google-research/google-research/"
    "7951440944924ac61b6e2f9a2a3c715834005c40/goemotions/data/"
)
WOS = (
    "https://data.mendeley.com/public-files/datasets/9rw3vkcfy4/files/"
    "c9ea673d-5542-44c0-ab7b-f1311f7d61df/file_downloaded"
)
SHA256 = {
    "WebOfScience.zip": "b787d484bff88b0dcdb3fa291d06ec9d2f025dc2a67ce1045d0c688cd96ccf8a",
    "data_full.json": "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
    "domains.json": "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
    "train.tsv": "1c254a142be5c00e80d819b9ae1bbd36d94b2eeb8f4b1271846508d57e57d9c5",
    "dev.tsv": "575489c079c9de1097062a01738f998590d6b7ead66dd1c9fd1d2ba01fd8bc62",
    "test.tsv": "0587b2dd8b27b97352adbfc3fb083d46005c8946657fdc2b1ca8b1cc7f1f8be4",
    "emotions.txt": "45c3ef86782d2a4d7fedcd6d8c111aa0d0e94720689bd164fac94fefb4495a89",
}
EMOTIONS = {  # Demszky et al. 2020: sentiment > Ekman's emotion > emotion
    (
        "positive",
        "joy",
    ): "admiration amusement approval caring desire excitement gratitude joy love optimism pride relief",
    ("negative", "anger"): "anger annoyance disapproval",
    ("negative", "disgust"): "disgust",
    ("negative", "fear"): "fear nervousness",
    ("negative", "sadness"): "disappointment embarrassment grief remorse sadness",
    ("ambiguous", "surprise"): "confusion curiosity realization surprise",
    (): "neutral",
}
LICENSED = {
    "rcv1": "request Reuters RCV1 from NIST (https://trec.nist.gov/data/reuters/reuters.html)",
    "nyt": "get the New York Times Annotated Corpus (LDC2008T19) from the Linguistic Data Consortium",
}


def fetch(url: str, path: Path) -> Path:
    """Download a file, unless it is there."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    request = urllib.request.Request(url, headers={"User-Agent": "nanohtc"})  # Python's own is refused
    try:
        with urllib.request.urlopen(request, timeout=8) as response, whole(path) as file:
            checksum = hashlib.sha256()
            with tqdm(desc=path.name, total=response.length, unit="B", unit_scale=True, disable=None) as bar:
                while block := response.read(2**16):
                    checksum.update(block)
                    bar.update(file.write(block))
            if checksum.hexdigest() != SHA256[path.name]:
                raise OSError("the transfer was cut off" if response.length else "its checksum is wrong")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"could not download {path.name}: {error}. Fetch {url} yourself and save it as {path} . "
            "Meanwhile, `python train.py` needs no corpus."
        ) from None
    return path


def published_split(rows: int) -> dict[str, list[int]]:
    """The WOS split that the field's papers share."""
    rest, split = np.random.RandomState(7).permutation(rows), {}
    for name in ("test", "dev"):
        rest, size = rest[np.random.RandomState(0).permutation(len(rest))], math.ceil(0.2 * len(rest))
        split[name], rest = rest[:size].tolist(), rest[size:]
    return split | {"train": rest.tolist()}


def wos_files(folder: Path) -> list[list[str]]:
    """The rows of X.txt, YL1.txt and YL2.txt: unpacked, or from the zip, in the folder or beside it."""
    names = ["X.txt", "YL1.txt", "YL2.txt"]
    places = [*folder.glob("**/WOS46985/X.txt"), *folder.glob("X.txt"), *folder.parent.glob("WOS46985/X.txt")]
    if places:
        contents = [places[0].with_name(name).read_bytes() for name in names]
    else:
        archives = [*sorted(folder.glob("*.zip")), *folder.parent.glob("WebOfScience.zip")]
        with zipfile.ZipFile(archives[0] if archives else fetch(WOS, folder / "WebOfScience.zip")) as archive:
            inside = {"/".join(member.split("/")[-2:]): member for member in archive.namelist()}
            contents = [archive.read(inside[f"WOS46985/{name}"]) for name in names]
    # As bytes, which split at line ends only: an abstract may hold characters at which a str would split.
    return [[line.decode("utf-8-sig") for line in content.splitlines()] for content in contents]


def wos(folder: Path) -> Corpus:
    """Web of Science (Kowsari et al. 2017)."""
    texts, domains, areas = wos_files(folder)
    if not len(texts) == len(domains) == len(areas):
        raise InputError(
            f"{folder}: X.txt, YL1.txt and YL2.txt have {len(texts):,}, {len(domains):,} and {len(areas):,} rows, "
            "and must have the same number. Delete them, and run again to download them"
        )
    if len(texts) < 46_985:
        note(f"This is a sample of WOS, {len(texts):,} of 46,985 rows: its scores are not comparable with the paper's.")
    table = [line.rstrip().split("\t") for line in read_lines(HERE / "taxonomies" / "wos.tsv")]
    names: dict[tuple[int, int], Label] = {
        (i, j): (domain, area) for i, (domain, *own) in enumerate(table) for j, area in enumerate(own)
    }
    codes = [(int(domain), int(area)) for domain, area in zip(domains, areas, strict=True)]
    if (1, 9) in codes:  # the published preprocessing leaves its 141st label, Electrical generator, on this one row
        codes[codes.index((1, 9))] = (1, 8)
    examples = [Example(text, (names[code],)) for text, code in zip(texts, codes, strict=True)]
    splits = {name: [examples[row] for row in rows] for name, rows in published_split(len(texts)).items()}
    return Corpus(splits, list(names.values()))


def clinc150(folder: Path) -> Corpus:
    """CLINC150 (Larson et al. 2019), without its out-of-scope queries."""
    files = [fetch(CLINC + name, folder / name) for name in ("data_full.json", "domains.json")]
    queries, domains = (json.loads(file.read_bytes()) for file in files)
    paths = {intent: ((domain, intent),) for domain, intents in domains.items() for intent in intents}
    keys = {"train": "train", "dev": "val", "test": "test"}
    return Corpus(
        {name: [Example(text, paths[intent]) for text, intent in queries[key]] for name, key in keys.items()}, []
    )


def goemotions(folder: Path) -> Corpus:
    """GoEmotions (Demszky et al. 2020)."""
    by_name = {name: (*above, name) for above, names in EMOTIONS.items() for name in names.split()}
    paths = [by_name[line.strip()] for line in read_lines(fetch(GOEMOTIONS + "emotions.txt", folder / "emotions.txt"))]
    splits = {}
    for name in ("train", "dev", "test"):
        rows = read_csv(fetch(f"{GOEMOTIONS}{name}.tsv", folder / f"{name}.tsv"), "utf-8", "\t")
        splits[name] = [Example(text, deepest(paths[int(i)] for i in ids.split(","))) for text, ids, _ in rows]
    return Corpus(splits, paths)


PUBLIC = {"wos": wos, "clinc150": clinc150, "goemotions": goemotions}
NAMES = ["shop", *PUBLIC, *LICENSED]


def load(options: Namespace) -> Corpus:
    """The corpus that `--data` names."""
    name, folder = options.data, Path(options.data_dir) / options.data
    if name in PUBLIC:
        try:
            corpus = PUBLIC[name](folder)
        except InputError:
            raise
        except (ValueError, LookupError, zipfile.BadZipFile) as error:
            raise InputError(f"{folder} is damaged ({error!r}). Move it away, and run again to download it") from None
        if not all(corpus.splits.values()):
            raise InputError(f"{folder} has too few rows. Move it away, and run again to download it")
        return corpus
    if name in LICENSED and not any(folder.glob("*.taxonomy")):
        raise InputError(
            f"{name} is licensed, so it cannot be downloaded: {LICENSED[name]}, prepare it with the scripts at "
            f"https://github.com/wzh9969/HPT, and put {name}_train.json, {name}_val.json, {name}_test.json "
            f"and {name}.taxonomy in {folder}"
        )
    path = HERE / "examples" / "shop.csv" if name == "shop" else folder if name in LICENSED else Path(name)
    if not path.exists():
        raise InputError(f"--data {name} is no file or folder, and none of {', '.join(NAMES)}")
    return read_corpus(path, options)
