"""Time `Classifier.predict` with MiniLM beside ONNX Runtime, on a CPU: python -m bench.onnx_peer

The peer runs the bare encoder in float32, from a 90 MB download, on as many tokens as we do. Both
tokenise, and both have PyTorch's number of threads: set OMP_NUM_THREADS=1 for one.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.made_up import our_run
from bench.timing import PAIRED, paired, profile, timed
from predict import Classifier
from support import speedups
from support.calibrated import CalibratedModel
from support.hardware import PRECISIONS, Hardware
from support.markdown import Rows, markdown

CPU = torch.device("cpu")
LONGEST = 512  # tokens

# The kind of texts, how many a round, how many a call, and how many in one of the peer's batches.
CASES = {
    "long texts": ("long", 24, 24, 2),
    "short texts": ("short", 512, 512, 32),
    "one short text a call": ("short", 100, 1, 1),
}

Predict = Callable[[list[str]], object]


class Peer:
    def __init__(self, tokenizer: Tokenizer, prompt_length: int, batch_size: int):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Or its idle threads would go on using the cores during our turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(path, options)
        self.tokenizer = tokenizer
        self.filler = [0] * prompt_length
        self.batch_size = batch_size

    def predict(self, texts: list[str]) -> None:
        encodings = self.tokenizer.encode_batch_fast(texts)
        rows = sorted(((text.ids + self.filler)[:LONGEST] for text in encodings), key=len)
        for first in range(0, len(rows), self.batch_size):
            batch = rows[first : first + self.batch_size]
            ids = np.zeros((len(batch), len(batch[-1])), dtype=np.int64)
            mask = np.zeros_like(ids)
            for i, row in enumerate(batch):
                ids[i, : len(row)] = row
                mask[i, : len(row)] = 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            self.session.run(None, inputs)


def in_calls(predict: Predict, texts: list[str], texts_a_call: int) -> None:
    for first in range(0, len(texts), texts_a_call):
        predict(texts[first : first + texts_a_call])


def duel(case: str, rounds: int, hardware: Hardware) -> tuple[list[str], str]:
    """The paired times, after a round that warms up, and our profile."""
    kind, count, texts_a_call, batch_size = CASES[case]
    run = our_run("hpt", "minilm", kind, count * (rounds + 1))
    calibrated = CalibratedModel(run.model, run.model.tree, hardware)
    classifier = Classifier(calibrated, run.tokenizer, run.settings)
    peer = Peer(run.tokenizer, len(run.model.prompt), batch_size)

    theirs = []
    ours = []
    for first in range(0, len(run.texts), count):
        texts = run.texts[first : first + count]
        their_turn = partial(in_calls, peer.predict, texts, texts_a_call)
        our_turn = partial(in_calls, classifier.predict, texts, texts_a_call)
        theirs.append(timed(their_turn, CPU) / count)
        ours.append(timed(our_turn, CPU) / count)
    return paired(theirs[1:], ours[1:]), profile(our_turn)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=PRECISIONS, help="ours (default: float32)")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(argv)
    speedups.keep_few_kernels()
    hardware = Hardware("cpu", args.precision)

    table: Rows = [["ONNX Runtime", *PAIRED]]
    profiles = []
    for case in CASES:
        times, shares = duel(case, args.rounds, hardware)
        table.append([case, *times])
        profiles.append(f"Our time for {case}: {shares}")
    print(f"Threads: {torch.get_num_threads()}. Ours is in {hardware.precision}.\n")
    print(markdown(table), *profiles, sep="\n")


if __name__ == "__main__":
    main()
