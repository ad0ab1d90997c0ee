"""Finding a pretrained encoder's files, in a folder or on the Hugging Face hub."""

from pathlib import Path

from support.cli import InputError, in_one_line

SHORT_NAMES = {
    "base": "google-bert/bert-base-uncased",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "tiny": "google/bert_uncased_L-2_H-128_A-2",
}


def find(encoder: str, *files: str) -> Path:
    """The first of `files` that the encoder has. It is a short name, a hub name or a folder."""
    path = find_if_any(encoder, *files)
    if path is None:
        raise InputError(f"the encoder {encoder} has no {' or '.join(files)}. Check its name")
    return path


def find_if_any(encoder: str, *files: str) -> Path | None:
    if encoder not in SHORT_NAMES and Path(encoder).is_dir():
        paths = [Path(encoder, file) for file in files]
        return next(filter(Path.is_file, paths), None)
    return from_hub(SHORT_NAMES.get(encoder, encoder), *files)


def from_hub(repository: str, *files: str) -> Path | None:
    """What the cache knows, even that a file does not exist, is not asked of the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    unknown = []
    for file in files:
        try:
            cached = try_to_load_from_cache(repository, file)
        except ValueError:
            raise InputError(f"--encoder {repository} is no folder, and no hub name") from None
        if isinstance(cached, str):
            return Path(cached)
        if cached is None:
            unknown.append(file)

    for file in unknown:
        try:
            return Path(hf_hub_download(repository, file))
        except Exception as error:  # the client raises many kinds, which change between versions
            # It wraps a 403 or a timeout in "not found in the cache".
            cause = error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if status != 404:
                raise InputError(
                    f"could not get {file} of the encoder {repository} ({in_one_line(cause)}). "
                    "Check the name and the network, or give --encoder a folder with its files. "
                    "--method ump_mg needs no encoder"
                ) from None
    return None
