"""The corpora that `--data` knows by name: their sources, and their published labels and splits."""

import json
import math
import zipfile
from pathlib import Path

import numpy as np

from data import Example, Splits
from support.cli import InputError, note
from support.delimited import read_csv
from support.download import fetch
from support.own_data import Corpus, Source, read_corpus
from support.taxonomy_file import taxonomy_files
from support.text_files import read_lines
from taxonomy import Label, deepest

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
WOS_ROWS = 46_985

# Demszky et al. 2020: sentiment > Ekman's emotion > emotion
EMOTIONS = {
    ("positive", "joy"): (
        "admiration amusement approval caring desire excitement gratitude joy love optimism "
        "pride relief"
    ),
    ("negative", "anger"): "anger annoyance disapproval",
    ("negative", "disgust"): "disgust",
    ("negative", "fear"): "fear nervousness",
    ("negative", "sadness"): "disappointment embarrassment grief remorse sadness",
    ("ambiguous", "surprise"): "confusion curiosity realization surprise",
    (): "neutral",
}
LICENSED = {
    "rcv1": "request Reuters RCV1 from NIST (https://trec.nist.gov/data/reuters/reuters.html)",
    "nyt": "get the New York Times Annotated Corpus from the LDC (LDC2008T19)",
}


def published_split(rows: int) -> dict[str, list[int]]:
    """The WOS split that the field's papers share: a fifth for test, and a fifth of the rest."""
    split = {}
    rest = np.random.RandomState(7).permutation(rows)
    for name in ("test", "dev"):
        rest = rest[np.random.RandomState(0).permutation(len(rest))]
        size = math.ceil(0.2 * len(rest))
        split[name] = rest[:size].tolist()
        rest = rest[size:]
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


def wos_labels() -> dict[tuple[int, int], Label]:
    """Each path, by its codes in YL1.txt and YL2.txt."""
    paths: dict[tuple[int, int], Label] = {}
    for i, line in enumerate(read_lines(HERE / "taxonomies" / "wos.tsv")):
        domain, *areas = line.rstrip().split("\t")
        for j, area in enumerate(areas):
            paths[i, j] = (domain, area)
    return paths


def wos(folder: Path) -> Corpus:
    """Web of Science (Kowsari et al. 2017)."""
    texts, domains, areas = wos_files(folder)
    if not len(texts) == len(domains) == len(areas):
        raise InputError(
            f"{folder}: X.txt, YL1.txt and YL2.txt have {len(texts):,}, {len(domains):,} and "
            f"{len(areas):,} rows, and must have the same number. "
            "Delete them, and run again to download them"
        )
    if len(texts) < WOS_ROWS:
        note(
            f"This is a sample of WOS, {len(texts):,} of {WOS_ROWS:,} rows: "
            "its scores are not comparable with the paper's."
        )

    # The published preprocessing leaves its 141st label, Electrical generator, on one row.
    codes = [(int(domain), int(area)) for domain, area in zip(domains, areas, strict=True)]
    if (1, 9) in codes:
        codes[codes.index((1, 9))] = (1, 8)

    paths = wos_labels()
    splits = {}
    for name, rows in published_split(len(texts)).items():
        splits[name] = [Example(texts[row], (paths[codes[row]],)) for row in rows]
    return Corpus(splits, list(paths.values()))


def clinc150(folder: Path) -> Corpus:
    """CLINC150 (Larson et al. 2019), without its out-of-scope queries."""
    queries = json.loads(fetch(CLINC + "data_full.json", folder / "data_full.json").read_bytes())
    domains = json.loads(fetch(CLINC + "domains.json", folder / "domains.json").read_bytes())
    paths = {intent: (domain, intent) for domain in domains for intent in domains[domain]}

    splits = {}
    for name, key in {"train": "train", "dev": "val", "test": "test"}.items():
        splits[name] = [Example(text, (paths[intent],)) for text, intent in queries[key]]
    return Corpus(splits, listed=[])


def goemotions(folder: Path) -> Corpus:
    """GoEmotions (Demszky et al. 2020)."""
    by_name = {name: (*above, name) for above, names in EMOTIONS.items() for name in names.split()}
    in_order = read_lines(fetch(GOEMOTIONS + "emotions.txt", folder / "emotions.txt"))
    paths = [by_name[line.strip()] for line in in_order]

    splits: Splits = {"train": [], "dev": [], "test": []}
    for name, examples in splits.items():
        file = fetch(f"{GOEMOTIONS}{name}.tsv", folder / f"{name}.tsv")
        for text, numbers, _ in read_csv(file, "utf-8", "\t"):
            own = [paths[int(number)] for number in numbers.split(",")]
            examples.append(Example(text, deepest(own)))
    return Corpus(splits, paths)


PUBLIC = {"wos": wos, "clinc150": clinc150, "goemotions": goemotions}
NAMES = ["shop", *PUBLIC, *LICENSED]


def load(source: Source) -> Corpus:
    """The corpus that `--data` names."""
    name = source.data
    folder = Path(source.data_dir) / name
    if name in PUBLIC:
        return load_public(name, folder)
    if name in LICENSED:
        return read_corpus(licensed_folder(name, folder), source)
    if name == "shop":
        return read_corpus(HERE / "examples" / "shop.csv", source)
    if not Path(name).exists():
        raise InputError(f"--data {name} is no file or folder, and none of {', '.join(NAMES)}")
    return read_corpus(Path(name), source)


def load_public(name: str, folder: Path) -> Corpus:
    remedy = "Move it away, and run again to download it"
    try:
        corpus = PUBLIC[name](folder)
    except InputError:
        raise
    except (ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(f"{folder} is damaged ({error!r}). {remedy}") from None
    if not all(corpus.splits.values()):
        raise InputError(f"{folder} has too few rows. {remedy}")
    return corpus


def licensed_folder(name: str, folder: Path) -> Path:
    if not taxonomy_files(folder):
        raise InputError(
            f"{name} is licensed, so it cannot be downloaded: {LICENSED[name]}, prepare it with "
            f"the scripts at https://github.com/wzh9969/HPT, and put {name}_train.json, "
            f"{name}_val.json, {name}_test.json, value_dict.pt and {name}.taxonomy in {folder}"
        )
    return folder
