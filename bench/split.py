"""Split a table as WOS is split, to compare with figures made that way.

python -m bench.split products.csv amazon --text Title --labels Cat1 Cat2 Cat3
"""

import argparse
from pathlib import Path

from support.cli import command
from support.label_cells import Marks
from support.labelled_rows import read_examples
from support.named_data import published_split
from support.run_folder import write
from support.tables import Table


@command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", nargs="+", required=True)
    parser.add_argument("--labels", nargs="+", required=True)
    args = parser.parse_args()
    table = Table(args.table, "utf-8", {"--text": [args.text], "--labels": [args.labels]})
    examples = read_examples({"all": table}, Marks(), None, [])["all"]
    args.folder.mkdir(parents=True)
    for name, rows in published_split(len(examples)).items():
        write(
            args.folder / f"{name}.jsonl",
            [{"text": examples[row].text, "labels": examples[row].paths} for row in rows],
        )


if __name__ == "__main__":
    main()
