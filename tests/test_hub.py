"""Fetching an encoder, from a hub on loopback."""

import json
from functools import partial

import huggingface_hub
import pytest

import pretrained
from support.cli import InputError

FILES = "/some/encoder/resolve/main/"


@pytest.fixture
def hub(loopback, encoder, tmp_path, monkeypatch):
    loopback.files = {FILES + path.name: path.read_bytes() for path in encoder.iterdir()}
    download = partial(huggingface_hub.hf_hub_download, endpoint=loopback.url, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return loopback


@pytest.mark.parametrize("stated, token", [(None, "rock"), (True, "rock"), (False, "[UNK]")])
def test_a_bare_vocabulary_comes_with_its_settings_and_is_fetched_once(stated, token, hub):
    if stated is not None:
        hub.files[FILES + "tokenizer_config.json"] = json.dumps({"do_lower_case": stated}).encode()
    assert pretrained.load("some/encoder")[1].encode("Rock").tokens[1] == token
    hub.asked.clear()
    assert pretrained.load("some/encoder")[1].encode("Rock").tokens[1] == token
    assert not hub.asked


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json", "model.safetensors"])
def test_a_refusal_is_not_called_a_missing_file(file, hub):
    hub.faults[FILES + file] = [403] * 9
    with pytest.raises(InputError, match=f"{file} .*403") as error:
        pretrained.load("some/encoder")
    assert "NotFound" not in str(error.value) and "\n" not in str(error.value)


def test_a_missing_file_is_named(hub):
    del hub.files[FILES + "model.safetensors"]
    with pytest.raises(InputError, match="has no model.safetensors or pytorch_model.bin"):
        pretrained.load("some/encoder")
