"""Label new texts.

python predict.py RUN "a text"
python predict.py RUN --input new.csv --output labelled.csv
"""

import argparse
import gc
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer
from tqdm import tqdm

from data import Tokens
from method import room_for_text
from support import new_texts, output, speedups
from support.answers import Answer, answers
from support.calibrated import CalibratedModel
from support.cli import InputError, command
from support.flags import add_shared_flags, check_ranges
from support.frozen import freeze
from support.hardware import Hardware
from support.label_cells import Marks
from support.metrics import Scores
from support.progress import print_cut_offs, print_scores
from support.run_folder import RunFolder
from support.scoring import score_examples
from support.settings import Settings
from support.unreadable import Unreadable
from train import build_model


class Classifier:
    """A run folder, ready to label: Classifier.load(folder).predict(["a text"])."""

    def __init__(self, calibrated: CalibratedModel, tokenizer: Tokenizer, settings: Settings):
        speedups.prepare(calibrated.eval(), calibrated.hardware)
        freeze(calibrated, calibrated.hardware)
        self.calibrated = calibrated
        self.tokenizer = tokenizer
        self.settings = settings

    @classmethod
    def load(
        cls,
        folder: str | Path,
        device: str | None = None,
        precision: str | None = None,
        beam: int | None = None,
        unconstrained: bool | None = None,
    ) -> "Classifier":
        speedups.keep_few_kernels()
        hardware = Hardware(device, precision)
        run = RunFolder(folder)
        settings = with_search(run.settings(), beam, unconstrained)
        tree = run.tree()
        tokenizer = run.tokenizer()

        with run.blaming("settings.json"):
            model = build_model(settings, tree, tokenizer)
        calibrated = CalibratedModel(model, tree, hardware)
        run.load_best(calibrated)
        return cls(calibrated, tokenizer, settings)

    def tokenise(self, texts: list[str]) -> Tokens:
        limit = room_for_text(self.calibrated.model, self.settings.max_length)
        return Tokens(self.tokenizer, texts, limit)

    def predict(
        self, texts: Iterable[str], top_k: int | None = None, min_confidence: float = 0.0
    ) -> list[Answer]:
        """For each text, {"text": …, "paths": [[…], …], "scores": […]}. An empty one has none."""
        return list(self.stream(texts, top_k, min_confidence))

    def stream(
        self,
        texts: Iterable[str],
        top_k: int | None = None,
        min_confidence: float = 0.0,
        chunk: int = new_texts.CHUNK,
    ) -> Iterator[Answer]:
        """As `predict`, holding only a chunk of the texts in memory."""
        check_ranges(top_k=top_k, min_confidence=min_confidence)
        with Unreadable(self.tokenizer, self.settings.encoder) as unreadable:
            for held in new_texts.from_python(texts, chunk):
                yield from self.answer(held, top_k, min_confidence, unreadable)

    def answer(
        self, texts: list[str], top_k: int | None, min_confidence: float, unreadable: Unreadable
    ) -> list[Answer]:
        """One chunk."""
        tokens = self.tokenise([text for text in texts if text.strip()])
        unreadable.count(tokens)
        found = iter(answers(self.calibrated, tokens, top_k, min_confidence))

        results = []
        for text in texts:
            answer = next(found) if text.strip() else {"paths": [], "scores": []}
            results.append({"text": text, **answer})
        return results

    def score(
        self,
        path: str | Path,
        text: list[str] | None = None,
        labels: list[str] | None = None,
        path_separator: str | None = None,
        encoding: str = "utf-8",
        min_confidence: float = 0.0,
        label_separator: str | None = None,
    ) -> Scores:
        """The metrics of `predict` on a labelled file. It is read as the training data was."""
        check_ranges(min_confidence=min_confidence)
        settings = self.settings
        marks = Marks(
            path_separator or settings.path_separator, label_separator or settings.label_separator
        )
        examples = new_texts.read_labelled(
            Path(path), settings, self.calibrated.tree, text, labels, marks, encoding
        )
        with Unreadable(self.tokenizer, settings.encoder) as unreadable:
            return score_examples(
                self.calibrated, self.tokenise, examples, min_confidence, unreadable
            )


def with_search(settings: Settings, beam: int | None, unconstrained: bool | None) -> Settings:
    """UMP-MG's search may be changed after training."""
    check_ranges(beam=beam)
    if settings.method != "ump_mg" and (beam, unconstrained) != (None, None):
        raise InputError(f"--beam and --unconstrained are for UMP-MG, and not {settings.method}")

    config = settings.ump_mg
    if beam is not None:
        config = replace(config, beam=beam)
    if unconstrained is not None:
        config = replace(config, unconstrained=unconstrained)
    return replace(settings, ump_mg=config)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", help="a folder that train.py wrote")
    add("texts", nargs="*", help="without texts or --input, standard input is read, a text a line")
    add("--input", type=Path, help="a table, or a .txt file with one text a line")
    add(
        "--split", choices=["dev", "test"], help="label the run's own rows, beside their true paths"
    )
    add("--output", type=Path, help="a new .jsonl or .csv file (default: standard output)")
    add("--top-k", type=int, metavar="K", help="give K paths: the predicted, then alternatives")
    add(
        "--min-confidence",
        type=float,
        default=0.0,
        metavar="P",
        help="stop a path at its deepest label of probability P or more",
    )
    add("--score", action="store_true", help="print the metrics on --input, which has labels")
    add_shared_flags(parser)

    args = parser.parse_intermixed_args(argv)
    check_ranges(top_k=args.top_k, min_confidence=args.min_confidence)
    if sum(map(bool, [args.texts, args.input, args.split])) > 1:
        parser.error("give only one of texts, --input and --split")
    if (args.score or args.text) and not args.input:
        parser.error("--score and --text need --input")
    return args


def label(classifier: Classifier, args: argparse.Namespace) -> None:
    """Write one row for each row of the input, in order."""
    with output.destination(args.output) as file:
        if args.input:
            is_table = bool(args.text or args.score)
            given = new_texts.from_file(
                args.input, classifier.settings, args.text, args.encoding, is_table
            )
        elif args.split:
            given = new_texts.from_split(
                RunFolder(args.run), args.split, output.is_csv(args.output)
            )
        elif args.texts:
            given = new_texts.from_arguments(args.texts)
        else:
            given = new_texts.from_standard_input(args.encoding)
        write = output.writer(file, args.output, given.header, classifier.calibrated.tree.depth)

        is_typed = not (args.texts or args.input or args.split) and sys.stdin.isatty()
        hidden = is_typed or file.isatty() or None  # None: unless there is a terminal

        bar = tqdm(total=given.total, unit=" texts", delay=1, disable=hidden)
        with bar, Unreadable(classifier.tokenizer, classifier.settings.encoder) as unreadable:
            for rows in given.chunks:
                texts = [row.text for row in rows]
                found = classifier.answer(texts, args.top_k, args.min_confidence, unreadable)
                for row, answer in zip(rows, found, strict=True):
                    write(row.cells, answer)
                file.flush()
                bar.update(len(rows))


@command()
def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    classifier = Classifier.load(
        args.run, args.device, args.precision, args.beam, args.unconstrained
    )
    gc.freeze()  # or the collector would walk through all of PyTorch's objects, at the exit too

    if args.score:
        scores = classifier.score(
            args.input,
            args.text,
            args.labels,
            args.path_separator,
            args.encoding,
            args.min_confidence,
            args.label_separator,
        )
        print_scores({args.input.name: scores})
        print()
        print_cut_offs(scores)
    if args.output or not args.score:
        label(classifier, args)


if __name__ == "__main__":
    main()
