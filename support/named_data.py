"""The corpora that `--data` knows by name: where each comes from, and its published labels and split."""

import json
import math
import zipfile
from pathlib import Path

import numpy as np

from data import Example
from support.cli import InputError, note
from support.download import fetch
from support.own_data import Corpus, Source, deepest, read_corpus
from support.tables import read_csv, read_lines
from taxonomy import Label

HERE = Path(__file__).parent.parent
CLINC = "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/"
GOEMOTIONS = (
    "https://raw.githubusercontent.com/google-research/google-research/"
    "7951440944924ac61b6e2f9a2a3c715834005c40/goemotions/data/"
)
WOS = (
    "https://data.mendeley.com/public-files/datasets/9rw3vkcfy4/files/"
    "c9ea673d-5542-44c0-ab7b-f1311f7d61df/file_downloaded"
)
WOS_MIRROR = (
    "https://raw.githubusercontent.com/nec-research/sensitivity-consistency-LLM/"
    "dba5588b6f81046a92c4a0b5475e98c1cf4590c4/data/WOS46985/"
)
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


def published_split(rows: int) -> dict[str, list[int]]:
    """The WOS split that the field's papers share."""
    rest, split = np.random.RandomState(7).permutation(rows), {}
    for name in ("test", "dev"):
        rest, size = (
            rest[np.random.RandomState(0).permutation(len(rest))],
            math.ceil(0.2 * len(rest)),
        )
        split[name], rest = rest[:size].tolist(), rest[size:]
    return split | {"train": rest.tolist()}


def find_wos(folder: Path) -> Path | None:
    """X.txt or the zip, in the folder or beside it."""
    places = [
        *folder.glob("**/WOS46985/X.txt"),
        *folder.glob("X.txt"),
        *folder.parent.glob("WOS46985/X.txt"),
        *sorted(folder.glob("*.zip")),
        *folder.parent.glob("WebOfScience.zip"),
    ]
    return places[0] if places else None


def download_wos(folder: Path) -> Path:
    """The publisher's zip or, failing that, X.txt and its labels from a second source."""
    try:
        return fetch(WOS, folder / "WebOfScience.zip")
    except InputError as first_failure:
        note("Trying a second source of the same rows")
        unpacked = folder / "WOS46985"
        try:
            fetch(WOS_MIRROR + "YL1.txt", unpacked / "YL1.txt")
            fetch(WOS_MIRROR + "YL2.txt", unpacked / "YL2.txt")
            return fetch(WOS_MIRROR + "X.zip", unpacked / "X.txt", zipped=True)
        except InputError:
            raise first_failure from None


def wos_files(folder: Path) -> list[list[str]]:
    """The rows of X.txt, YL1.txt and YL2.txt."""
    names = ["X.txt", "YL1.txt", "YL2.txt"]
    path = find_wos(folder) or download_wos(folder)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            inside = {"/".join(name.split("/")[-2:]): name for name in archive.namelist()}
            contents = [archive.read(inside[f"WOS46985/{name}"]) for name in names]
    else:
        contents = [path.with_name(name).read_bytes() for name in names]

    # Bytes split at line ends only. A str would also split at characters inside some abstracts.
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
        note(
            f"This is a sample of WOS, {len(texts):,} of 46,985 rows: its scores are not comparable with the paper's."
        )
    table = [line.rstrip().split("\t") for line in read_lines(HERE / "taxonomies" / "wos.tsv")]
    names: dict[tuple[int, int], Label] = {
        (i, j): (domain, area)
        for i, (domain, *own) in enumerate(table)
        for j, area in enumerate(own)
    }
    codes = [(int(domain), int(area)) for domain, area in zip(domains, areas, strict=True)]
    if (
        (1, 9) in codes
    ):  # the published preprocessing leaves its 141st label, Electrical generator, on this one row
        codes[codes.index((1, 9))] = (1, 8)
    examples = [Example(text, (names[code],)) for text, code in zip(texts, codes, strict=True)]
    splits = {
        name: [examples[row] for row in rows] for name, rows in published_split(len(texts)).items()
    }
    return Corpus(splits, list(names.values()))


def clinc150(folder: Path) -> Corpus:
    """CLINC150 (Larson et al. 2019), without its out-of-scope queries."""
    files = [fetch(CLINC + name, folder / name) for name in ("data_full.json", "domains.json")]
    queries, domains = (json.loads(file.read_bytes()) for file in files)
    paths = {
        intent: ((domain, intent),) for domain, intents in domains.items() for intent in intents
    }
    keys = {"train": "train", "dev": "val", "test": "test"}
    return Corpus(
        {
            name: [Example(text, paths[intent]) for text, intent in queries[key]]
            for name, key in keys.items()
        },
        [],
    )


def goemotions(folder: Path) -> Corpus:
    """GoEmotions (Demszky et al. 2020)."""
    by_name = {name: (*above, name) for above, names in EMOTIONS.items() for name in names.split()}
    paths = [
        by_name[line.strip()]
        for line in read_lines(fetch(GOEMOTIONS + "emotions.txt", folder / "emotions.txt"))
    ]
    splits = {}
    for name in ("train", "dev", "test"):
        rows = read_csv(fetch(f"{GOEMOTIONS}{name}.tsv", folder / f"{name}.tsv"), "utf-8", "\t")
        splits[name] = [
            Example(text, deepest(paths[int(i)] for i in ids.split(","))) for text, ids, _ in rows
        ]
    return Corpus(splits, paths)


PUBLIC = {"wos": wos, "clinc150": clinc150, "goemotions": goemotions}
NAMES = ["shop", *PUBLIC, *LICENSED]


def load(source: Source) -> Corpus:
    """The corpus that `--data` names."""
    name, folder = source.data, Path(source.data_dir) / source.data
    if name in PUBLIC:
        try:
            corpus = PUBLIC[name](folder)
        except InputError:
            raise
        except (ValueError, LookupError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{folder} is damaged ({error!r}). Move it away, and run again to download it"
            ) from None
        if not all(corpus.splits.values()):
            raise InputError(
                f"{folder} has too few rows. Move it away, and run again to download it"
            )
        return corpus
    if name in LICENSED and not any(folder.glob("*.taxonomy")):
        raise InputError(
            f"{name} is licensed, so it cannot be downloaded: {LICENSED[name]}, prepare it with the scripts at "
            f"https://github.com/wzh9969/HPT, and put {name}_train.json, {name}_val.json, {name}_test.json "
            f"and {name}.taxonomy in {folder}"
        )
    path = (
        HERE / "examples" / "shop.csv"
        if name == "shop"
        else folder
        if name in LICENSED
        else Path(name)
    )
    if not path.exists():
        raise InputError(f"--data {name} is no file or folder, and none of {', '.join(NAMES)}")
    return read_corpus(path, source)
