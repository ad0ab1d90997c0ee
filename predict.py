"""Label new texts: python predict.py RUN "a text", or python predict.py RUN --input new.csv --output labelled.csv"""

import argparse
import gc
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tqdm import tqdm

import checkpoint
from console import InputError, command, note, positive, some
from corpora import LABEL_COLUMNS, TEXT_COLUMNS, in_field_format, merge_spellings, read_examples, read_taxonomy
from data import Tokens, folded
from hardware import Hardware, keep_few_kernels
from labeller import Labeller
from metrics import Tally
from options import add_shared
from output import csv_writer, destination, json_writer
from summary import print_scores
from tables import SUFFIXES, Row, Table, checked_text, read_lines
from taxonomy import Taxonomy
from train import build_model


class Classifier:
    """A run folder, ready to label: Classifier.load(folder).predict(["a text"])."""

    def __init__(self, labeller: Labeller, tokenizer: Tokenizer, options: Namespace):
        self.labeller, self.tokenizer, self.options = labeller, tokenizer, options
        self.limit = options.max_length - len(labeller.model.prompt)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        device: str | None = None,
        precision: str | None = None,
        beam: int | None = None,
        unconstrained: bool | None = None,
    ) -> "Classifier":
        folder = Path(folder)
        options = Namespace(**checkpoint.read_settings(folder))
        search = {
            name: value for name, value in (("beam", beam), ("unconstrained", unconstrained)) if value is not None
        }
        if search and options.method != "ump_mg":
            raise InputError(f"--beam and --unconstrained are for UMP-MG, and {folder} holds {options.method}")
        check_range(beam)
        vars(options).update(search)
        keep_few_kernels()
        hardware, state = Hardware(device, precision), checkpoint.read(folder / "model.pt")
        saved = checkpoint.read(folder / "taxonomy.json")
        try:
            tree = Taxonomy(map(tuple, saved["paths"]), map(tuple, saved["stops"]), saved["several"], saved["empty"])
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            labeller = Labeller(build_model(options, tree, tokenizer), tree, hardware)
            labeller.load_state_dict(state)
        except Exception as error:  # tokenizers raises a bare Exception
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"a file in {folder} is missing, damaged or from another run ({cause}). Copy it again"
            ) from None
        hardware.prepare(labeller.eval())
        return cls(labeller, tokenizer, options)

    def predict(self, texts: Iterable[str], top_k: int | None = None, min_confidence: float = 0.0) -> list[Row]:
        """For each text, {"text": …, "paths": [[…], …], "scores": […]}. An empty text gets no path."""
        return list(self.stream(texts, top_k, min_confidence))

    def stream(
        self, texts: Iterable[str], top_k: int | None = None, min_confidence: float = 0.0, chunk: int = 4096
    ) -> Iterator[Row]:
        """As `predict`, holding only a chunk of the texts in memory."""
        check_range(top_k, min_confidence)
        for held in chunks([texts] if isinstance(texts, str) else texts, chunk):
            tokens = Tokens(self.tokenizer, [text for text in held if text.strip()], self.limit)
            answers = iter(self.labeller.answers(tokens, top_k, min_confidence))
            for text in held:
                yield {"text": text} | (next(answers) if text.strip() else {"paths": [], "scores": []})

    def table(self, path: Path, encoding: str, text: list[str] | None, labels: list[list[str]] | None = None) -> Table:
        """Without flags, the text's columns are those of training, or else the usual ones."""
        wanted = {"--text": [text] if text else [self.options.text or ["text"], *TEXT_COLUMNS]}
        return Table(path, encoding, wanted | ({"--labels": labels} if labels else {}))

    def score(
        self,
        path: str | Path,
        text: list[str] | None = None,
        labels: list[str] | None = None,
        path_separator: str | None = None,
        encoding: str = "utf-8",
        min_confidence: float = 0.0,
    ) -> dict[str, Any]:
        """The metrics of `predict` on a labelled file."""
        check_range(None, min_confidence)
        text, labels = ([names] if isinstance(names, str) else names for names in (text, labels))
        label_columns = [labels] if labels else [self.options.labels or ["labels"], *LABEL_COLUMNS]
        table, tree, taxonomy = self.table(Path(path), encoding, text, label_columns), self.labeller.tree, {}
        if self.options.given_taxonomy or in_field_format(table):
            taxonomy = read_taxonomy(table.path.parent, encoding)
        if self.options.given_taxonomy and not taxonomy:  # the names are known without the file
            taxonomy = {folded(path[-1]): path for path in tree.paths}
        examples = read_examples(table, path_separator or self.options.path_separator, taxonomy)
        examples = merge_spellings({"all": examples}, tree.paths)["all"]
        both = Taxonomy([*tree.paths, *{path for example in examples for path in example.paths}])
        if unknown := [" > ".join(path) for path in both.paths if path not in tree.index]:
            note(f"The model does not know {len(unknown)} of the file's labels, which count as missed: {some(unknown)}")
        tally, columns = Tally(both), [both.index[path] for path in tree.paths]
        for first in tqdm(range(0, len(examples), 4096), unit=" chunks", leave=False, disable=None):
            held = examples[first : first + 4096]
            for rows, output in self.labeller.outputs(Tokens(self.tokenizer, [e.text for e in held], self.limit)):
                gold = both.multi_hot([both.labels(held[row].paths) for row in rows])
                predicted, (chosen, probabilities) = gold.new_zeros(gold.shape), self.labeller.decide(output)
                predicted[:, columns] = chosen & (probabilities >= min_confidence)
                tally.add(gold, predicted)
        return tally.scores()


def check_range(count: int | None, min_confidence: float = 0.0) -> None:
    if not 0 <= min_confidence <= 1 or (count is not None and count < 1):
        raise InputError("--min-confidence lies between 0 and 1, and --top-k and --beam are at least 1")


def chunks(texts: Iterable[str], most: int) -> Iterator[list[str]]:
    held, size = [], 0
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is {text!r}, and not a string")
        held.append(checked_text(text, f"text {number}"))
        size += len(text)
        if len(held) == most or size > 2**23:
            yield held
            held, size = [], 0
    yield held


def read_input(args: Namespace, classifier: Classifier) -> tuple[list[str], int | None, Iterator[tuple[str, Row]]]:
    """The input's columns, its number of rows if that is known, and each row with its text."""
    plain = args.input and args.input.suffix.lower() == ".txt" and not (args.text or args.score)
    if args.input and (not plain or "\t" in next(read_lines(args.input, args.encoding), "")):
        table = classifier.table(args.input, args.encoding, args.text)
        total = sum(1 for row in table if table.text(*row) is not None)  # a broken row shows now, and not in an hour
        return table.header, total, ((table.text(number, row), row) for number, row in table)
    if args.texts:
        if args.texts[0].lower().endswith(SUFFIXES):
            note(f"Labelling the words {args.texts[0]!r}. To read a file, use --input")
        return ["text"], len(args.texts), ((text, {"text": text}) for text in args.texts)
    if sys.stdin.isatty() and not args.input:
        note("Type one text a line.")
    lines = read_lines(args.input or sys.stdin.buffer, args.encoding)
    return ["text"], None, ((text, {"text": text}) for text in (line.rstrip("\r\n") for line in lines))


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", help="a folder that train.py wrote")
    add("texts", nargs="*", help="without texts or --input, standard input is read, one text a line")
    add("--input", type=Path, help="a table, or a .txt file with one text a line")
    add("--output", type=Path, help="a new .jsonl or .csv file (default: JSON Lines on standard output)")
    add("--top-k", type=positive(int), metavar="K", help="give K paths: the predicted ones, then alternatives")
    add(
        "--min-confidence",
        type=float,
        default=0.0,
        metavar="P",
        help="stop a path at its deepest label of probability P or more",
    )
    add("--score", action="store_true", help="print the metrics on --input, which has labels")
    add_shared(parser)
    args = parser.parse_intermixed_args(argv)
    if (args.texts and args.input) or ((args.score or args.text) and not args.input):
        parser.error("give texts or --input, not both; --score and --text need --input")

    classifier = Classifier.load(args.run, args.device, args.precision, args.beam, args.unconstrained)
    gc.freeze()  # or the collector would walk through all of PyTorch's objects every few thousand rows
    if args.score:
        scores = classifier.score(
            args.input, args.text, args.labels, args.path_separator, args.encoding, args.min_confidence
        )
        print_scores({args.input.name: scores})
        if not args.output:
            return
    with destination(args.output) as file:
        header, total, rows = read_input(args, classifier)
        as_csv = args.output and args.output.suffix.lower() == ".csv"
        write = csv_writer(file, header, classifier.labeller.tree.depth) if as_csv else json_writer(file, header)
        typed = not (args.texts or args.input) and sys.stdin.isatty()
        for_model, for_output = tee(rows)
        answers = classifier.stream(
            (text for text, _ in for_model), args.top_k, args.min_confidence, 1 if typed else 4096
        )
        quiet = typed or (file.isatty() or None)
        for answer, (_, row) in zip(
            tqdm(answers, total=total, unit=" texts", delay=1, disable=quiet), for_output, strict=True
        ):
            write(row, answer)


if __name__ == "__main__":
    main()
