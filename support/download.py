"""Downloading the named corpora's files, each checked against its SHA-256."""

import hashlib
import http.client
import io
import time
import urllib.request
import zipfile
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from support.cli import InputError, note
from support.files import whole

TIMEOUT = 30  # seconds of silence, and not of the whole transfer
PAUSES = [0, 1, 4]  # seconds before each try
SHA256 = {
    "WebOfScience.zip": "b787d484bff88b0dcdb3fa291d06ec9d2f025dc2a67ce1045d0c688cd96ccf8a",
    "X.txt": "82cc4794b57795cb548f751aeb2efb500e77b9440be705c410e7a59b42e02ce2",
    "YL1.txt": "691872ed9eb092024956ad719b49408e095f7752cecb1d7dcd0641af61c18e6a",
    "YL2.txt": "0d1e3bf61822a16d75c6caefaea4a65874a32f9791f9b0d53f488ffe5d3af152",
    "data_full.json": "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
    "domains.json": "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
    "train.tsv": "1c254a142be5c00e80d819b9ae1bbd36d94b2eeb8f4b1271846508d57e57d9c5",
    "dev.tsv": "575489c079c9de1097062a01738f998590d6b7ead66dd1c9fd1d2ba01fd8bc62",
    "test.tsv": "0587b2dd8b27b97352adbfc3fb083d46005c8946657fdc2b1ca8b1cc7f1f8be4",
    "emotions.txt": "45c3ef86782d2a4d7fedcd6d8c111aa0d0e94720689bd164fac94fefb4495a89",
}


def fetch(url: str, path: Path, zipped: bool = False) -> Path:
    """Download a file, unless it is there. If `zipped`, the address is of a zip that holds it."""
    if path.exists():
        return path

    for pause in PAUSES:
        time.sleep(pause)
        try:
            content = read_url(url, path.name)
            if zipped:
                content = unzip(content, path.name)
            if hashlib.sha256(content).hexdigest() == SHA256[path.name]:
                break
            cause = "its checksum is wrong"
        except (OSError, http.client.HTTPException, zipfile.BadZipFile) as error:
            cause = str(error)
        note(f"A download of {path.name} failed: {cause}")
    else:
        raise InputError(
            f"could not download {path.name}: {cause}. Fetch {url} yourself and save it as "
            f"{path} . Meanwhile, `python train.py` needs no corpus."
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    with whole(path) as file:
        file.write(content)
    return path


def read_url(url: str, name: str) -> bytes:
    # Mendeley refuses Python's own User-Agent.
    request = urllib.request.Request(url, headers={"User-Agent": "nanohtc"})
    content = io.BytesIO()
    with (
        urllib.request.urlopen(request, timeout=TIMEOUT) as response,
        tqdm(desc=name, total=response.length, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while block := response.read(2**16):
            bar.update(content.write(block))
        if response.length:  # the bytes that were promised, and have not come
            raise OSError("the transfer was cut off")
    return content.getvalue()


def unzip(content: bytes, name: str) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.namelist():
            if PurePosixPath(member).name == name:
                return archive.read(member)
    raise zipfile.BadZipFile(f"the zip has no {name}")
