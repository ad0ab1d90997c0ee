"""A run's settings: what the user gave, and for the rest what suits the method and the encoder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from bert import BertConfig
from hpt import HPTConfig
from support.cli import InputError
from support.dataset import Dataset
from support.digests import CODE_DIGEST
from support.own_data import Source
from ump_mg import UMPMGConfig

MAX_LENGTH = 512  # tokens: BERT's limit, and so the HPT paper's
WITH_LABEL_WORDS = ["hpt", "soft_prompt"]


@dataclass(frozen=True, kw_only=True)
class Job(Source):
    """What the command line settles by itself."""

    method: str
    encoder: str | None  # None for UMP-MG's own
    out: str | None
    resume: bool
    device: str | None
    precision: str | None
    accumulate: int
    compile: bool


@dataclass(frozen=True, kw_only=True)
class Flags(Job):
    """The command line. `given` has those of the other flags that the user did not leave open."""

    given: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """All that a run needs to be repeated, and its model to be built again."""

    epochs: int
    patience: int | None
    lr: float
    new_lr_factor: float
    schedule: str
    batch_size: int
    max_length: int
    slot_only: bool = False  # a settings.json may lack it

    hpt: HPTConfig  # each of these two is read by its own method alone
    ump_mg: UMPMGConfig
    bert: BertConfig | None

    # Of the data.
    given_taxonomy: bool
    most_labels: int
    data_digest: str

    code_digest: str  # of the code that began the run

    @property
    def has_label_words(self) -> bool:
        return self.method in WITH_LABEL_WORDS

    @property
    def on_sentence_encoder(self) -> bool:
        """Whether its label words are those of support/sentence_encoder.py."""
        return self.has_label_words and self.bert is not None and not self.bert.mlm_head


@dataclass(frozen=True)
class Recipe:
    """How to train. The epochs are as many as give about `steps` updates, within their range."""

    lr: float
    batch_size: int
    epoch_range: tuple[int, int]
    steps: int = 0
    new_lr_factor: float = 1.0
    schedule: str = "decay"
    patience: int | None = None

    def epochs(self, texts: int, batch_size: int) -> int:
        # A smaller batch is there to save memory, and is no reason to see the texts less often.
        batches = math.ceil(texts / max(batch_size, self.batch_size))
        fewest, most = self.epoch_range
        return min(max(round(self.steps / batches), fewest), most)


# HPT §5.1 and UMP-MG §4.5. The second's schedule and epochs are ours.
HPT_PAPER = Recipe(lr=3e-5, batch_size=16, epoch_range=(100, 100), schedule="constant", patience=6)
UMP_MG_PAPER = Recipe(lr=1e-3, batch_size=64, epoch_range=(20, 20))

# Ours, chosen on dev data.
TINY = Recipe(lr=5e-4, batch_size=32, epoch_range=(5, 25), steps=1200, new_lr_factor=10.0)
MINILM = Recipe(lr=1e-4, batch_size=32, epoch_range=(3, 20), steps=1000, new_lr_factor=20.0)
SENTENCES = Recipe(lr=2e-4, batch_size=32, epoch_range=(3, 10), steps=1000, new_lr_factor=10.0)
SCRATCH = Recipe(lr=1.5e-3, batch_size=64, epoch_range=(5, 70), steps=6000)
SMALL_UMP_MG = UMPMGConfig(width=128, heads=4, layers=2)


def choose_recipe(flags: Flags, bert: BertConfig | None) -> Recipe:
    """An encoder is known by its width, so that a copy in a folder is treated alike."""
    if bert is None:
        return UMP_MG_PAPER if flags.data == "wos" else SCRATCH

    if bert.width <= 256:
        recipe = TINY
    elif bert.width <= 512:
        recipe = MINILM
    else:
        recipe = HPT_PAPER
    is_small = recipe is not HPT_PAPER

    reads_sentences = flags.method in WITH_LABEL_WORDS and not bert.mlm_head
    if recipe is MINILM and reads_sentences and "slot_only" not in flags.given:
        return SENTENCES
    if flags.method == "hard_prompt" and is_small:  # it has no new parameters to learn faster
        return replace(recipe, lr=4 * recipe.lr)
    if flags.method == "ump_mg":  # a new decoder needs its paper's rate, whatever BERT can bear
        factor = round(UMP_MG_PAPER.lr / flags.given.get("lr", recipe.lr), 3)
        epoch_range = recipe.epoch_range if is_small else (10, 10)
        return replace(recipe, new_lr_factor=factor, schedule="decay", epoch_range=epoch_range)
    return recipe


def choose_ump_mg(flags: Flags) -> UMPMGConfig:
    config = UMPMGConfig()
    if flags.method != "ump_mg":
        return config
    if flags.data != "wos":
        own_encoder = flags.encoder is None
        config = replace(SMALL_UMP_MG, neighbours=own_encoder, split_words=own_encoder)
    return replace(config, **fields_of(UMPMGConfig, flags.given))


def fields_of(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that this dataclass has a field for."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def resolve(flags: Flags, dataset: Dataset, bert: BertConfig | None) -> Settings:
    given = flags.given
    recipe = choose_recipe(flags, bert)
    batch_size = given.get("batch_size", recipe.batch_size)
    max_length = min(MAX_LENGTH, bert.positions) if bert else MAX_LENGTH

    settings = Settings(
        **fields_of(Job, vars(flags)),
        epochs=given.get("epochs", recipe.epochs(len(dataset.splits["train"]), batch_size)),
        patience=given.get("patience", recipe.patience),
        lr=given.get("lr", recipe.lr),
        new_lr_factor=given.get("new_lr_factor", recipe.new_lr_factor),
        schedule=given.get("schedule", recipe.schedule),
        batch_size=batch_size,
        max_length=given.get("max_length", max_length),
        slot_only=given.get("slot_only", False),
        hpt=HPTConfig(**fields_of(HPTConfig, given)),
        ump_mg=choose_ump_mg(flags),
        bert=bert,
        given_taxonomy=dataset.given_taxonomy,
        most_labels=dataset.most_labels,
        data_digest=dataset.digest,
        code_digest=CODE_DIGEST,
    )
    check(settings)
    return settings


def check(settings: Settings) -> None:
    """Refuse what is fine flag by flag, but not together."""
    ump_mg = settings.ump_mg
    if ump_mg.width % ump_mg.heads:
        raise InputError(f"--heads {ump_mg.heads} must divide --width {ump_mg.width}")
    if settings.slot_only and not settings.on_sentence_encoder:
        raise InputError("--slot-only is for hpt and soft_prompt on an encoder without an MLM head")

    bert = settings.bert
    if bert is None:
        return
    if settings.max_length > bert.positions:
        raise InputError(
            f"--max-length {settings.max_length} is over this encoder's limit of {bert.positions}"
        )
    if ump_mg.neighbours or ump_mg.split_words:
        raise InputError(
            "--neighbours and --split-words are for UMP-MG's own encoder: "
            "leave them out, or --encoder"
        )
    if bert.width % settings.hpt.graph_heads:
        raise InputError(f"--graph-heads must divide the encoder's width, {bert.width}")
    if settings.method == "hard_prompt" and not bert.mlm_head:
        raise NoMLMHead(
            f"hard_prompt scores real words, and {settings.encoder} has no MLM head: "
            "try --encoder tiny"
        )


class NoMLMHead(InputError):
    """A kind of its own, since experiments.py goes on without that method."""
