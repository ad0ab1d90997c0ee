"""Bytes into lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from support.cli import InputError

MAX_TEXT = 10 * 2**20  # bytes
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # what bytes that did not decode turn into
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
BLOCK = 2**18  # the most bytes that are taken from a pipe at once


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """With their line ends, as they are in the file."""
    check_encoding(encoding)
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        try:
            for number, line in enumerate(file, 1):
                yield checked_line(line, path, number, encoding)
        except UnicodeError:  # UTF-16 has faults that cannot be escaped
            raise not_text(str(path), encoding) from None


def arriving_lines(stream: io.BufferedIOBase, encoding: str) -> Iterator[list[str]]:
    """Each time, the whole lines that have come so far, without their ends."""
    check_encoding(encoding)
    to_text = codecs.getincrementaldecoder(encoding)("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(to_text, translate=True)

    number = 0
    unfinished = ""
    has_ended = False
    while not has_ended:
        block = stream.read1(BLOCK)
        has_ended = not block
        try:
            *lines, unfinished = (unfinished + decoder.decode(block, has_ended)).split("\n")
        except UnicodeError:
            raise not_text("standard input", encoding) from None
        if has_ended and unfinished:
            lines.append(unfinished)

        numbered = enumerate(lines, number + 1)
        yield [checked_line(line, "standard input", i, encoding) for i, line in numbered]
        number += len(lines)


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown: try utf-8, cp1252 or utf-16") from None


def checked_line(line: str, source: Path | str, number: int, encoding: str) -> str:
    is_suspect = "\0" in line or not line.isascii()  # far quicker than the search
    if is_suspect and NOT_TEXT.search(line):
        raise not_text(f"{source}, row {number}", encoding)
    return line.removeprefix("\N{BYTE ORDER MARK}")


def not_text(where: str, encoding: str) -> InputError:
    return InputError(
        f"{where}: this is not {encoding} text. Save it as UTF-8, or name its encoding, "
        "such as --encoding cp1252 or --encoding utf-16"
    )


def checked_text(text: str, where: str) -> str:
    """A text that a tokenizer can take. Half an emoji, as where a message was cut, becomes �."""
    if not text.isascii():
        text = HALF_A_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
    if len(text.encode()) > MAX_TEXT:
        raise InputError(
            f"{where}: the text is over the limit of 10 MB. Shorten it: only its beginning is read"
        )
    return text
