"""Train a classifier: python train.py --method hpt --data wos

From top to bottom: the choice of method, one step, one epoch, which epoch to keep, the whole run.
"""

import time

import torch
from tokenizers import Tokenizer
from torch import Tensor

import pretrained
from baselines import Flat, HardPrompt, SoftPrompt
from bert import Bert
from data import Specials, SplitTokens, Tokens, learn_tokenizer
from hpt import HPT, LabelWords
from method import Method
from support import progress, run_start, scoring, sentence_encoder, speedups
from support.calibrated import CalibratedModel
from support.cli import command
from support.dataset import load_dataset
from support.flags import parse
from support.hardware import Hardware, finite
from support.run_folder import History, RunFolder
from support.settings import Flags, Settings, resolve
from taxonomy import Taxonomy
from ump_mg import UMPMG, Encoder

METHODS = ["hpt", "ump_mg", "flat", "hard_prompt", "soft_prompt"]


def build_model(
    settings: Settings, tree: Taxonomy, tokenizer: Tokenizer, bert: Bert | None = None
) -> Method:
    """`bert` is the pretrained encoder of a new run. UMP-MG may have its own instead."""
    is_new = bert is not None
    if bert is None and settings.bert:  # an empty one of that shape, for a saved run's weights
        bert = Bert(settings.bert)

    if settings.method == "ump_mg":
        encoder = bert or Encoder(tokenizer.get_vocab_size(), settings.max_length, settings.ump_mg)
        return UMPMG(encoder, tree, settings.ump_mg, settings.most_labels)

    assert bert is not None
    if settings.method == "flat":
        return Flat(bert, tree)
    if settings.method == "hard_prompt":
        return HardPrompt(bert, tree, tokenizer)

    # The other two learn a word for each label, starting from its name.
    label_words = LabelWords(len(tree), bert.config.width)
    if settings.slot_only:
        label_words = sentence_encoder.CosineLabelWords(len(tree), bert.config.width)
    elif is_new and bert.config.mlm_head:
        label_words.start(bert, tokenizer, tree)

    model: HPT | SoftPrompt
    if settings.method == "soft_prompt":
        model = SoftPrompt(bert, tree, Specials.of(tokenizer), label_words)
    else:
        model = HPT(bert, tree, Specials.of(tokenizer), label_words, settings.hpt)

    if settings.on_sentence_encoder and not settings.slot_only:  # ours
        model.bert = sentence_encoder.SentenceBert(bert, len(model.prompt))
    return model


WARM_UP = 0.1  # the share of a run in which a decaying rate first rises


def rate_share(schedule: str, done: float) -> float:
    """The share of the full learning rate, when that share of the run is done."""
    if schedule == "constant":  # HPT §5.1
        return 1.0

    # Ours, and the default for UMP-MG and for small encoders.
    rising = done / WARM_UP
    falling = (1 - done) / (1 - WARM_UP)
    return min(rising, falling)


SEEDS_A_RUN = 100_003  # more than any run has epochs, so that no two runs share a seed


class Trainer:
    def __init__(self, model: Method, bert: Bert | None, settings: Settings, hardware: Hardware):
        self.model = model
        self.settings = settings
        self.hardware = hardware

        # Ours: new parameters may learn faster than BERT's. The papers' factor is 1.
        of_bert = set(bert.parameters() if bert else [])
        old = [p for p in model.parameters() if p in of_bert]
        new = [p for p in model.parameters() if p not in of_bert]
        groups = [{"params": old, "factor": 1.0}, {"params": new, "factor": settings.new_lr_factor}]
        self.optimiser = torch.optim.Adam(groups, settings.lr, fused=True)
        self.scaler = hardware.scaler()  # scales the loss in float16, and otherwise does nothing

    def step(self, texts: Tokens, rows: list[int], share: float = 1.0) -> Tensor:
        """One update, from these rows of the texts, at this share of the learning rate."""
        for group in self.optimiser.param_groups:
            group["lr"] = self.settings.lr * group["factor"] * share

        # The gradient. With --accumulate it is added up from parts of the batch, to save memory.
        parts = min(self.settings.accumulate, len(rows))
        losses = []
        for i in range(parts):
            part = rows[i::parts]
            with self.hardware.autocast():
                loss = self.model.loss(texts.batch(part))
            loss = loss * (len(part) / len(rows))
            self.scaler.scale(loss).backward()
            losses.append(loss.detach())

        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.stack(losses).sum()  # still a tensor: to read it would wait for the GPU

    def epoch(self, texts: Tokens, epoch: int) -> float:
        """One pass over the texts, in random batches. Returns the mean loss."""
        settings = self.settings
        # Each epoch has a seed of its own, so a resumed run draws what an unbroken one would.
        torch.manual_seed(settings.seed * SEEDS_A_RUN + epoch)
        batches = torch.randperm(len(texts)).split(settings.batch_size)

        self.model.train()
        total_loss = torch.zeros((), device=self.hardware.device)
        with progress.EpochBar(epoch, len(texts), settings, self.hardware) as bar:
            for i, rows in enumerate(batches):
                done = (epoch - 1 + (i + 0.5) / len(batches)) / settings.epochs
                total_loss += self.step(texts, rows.tolist(), rate_share(settings.schedule, done))
                bar.advance(len(rows), total_loss)
        return finite(total_loss) / len(batches)


# The history has a line an epoch: {"epoch": 3, "loss": 1.2, "dev": {…}, "dev_threshold": {…}}.
# "dev" scores whole paths. "dev_threshold" scores HPT's rule, every label whose score s is over 0.
# A model that classifies before it is trained has a line for epoch 0 too, without a loss.


def papers_score(line: scoring.Scores) -> float:
    """HPT §5.1 watches dev Macro-F1 under that rule. UMP-MG has only the paths that it writes."""
    rule = "dev_threshold" if "dev_threshold" in line else "dev"
    return line[rule]["macro_f1"]


def best_epoch(history: History, schedule: str) -> int:
    is_papers_recipe = schedule == "constant" and history[0]["epoch"] == 1

    def merit(line: scoring.Scores) -> tuple[float, float]:
        """What decides, and then what breaks a tie."""
        both_f1s = line["dev"]["macro_f1"] + line["dev"]["micro_f1"]
        if is_papers_recipe:  # so the paper's choice too: HPT §5.1
            return papers_score(line), both_f1s
        return both_f1s, line["epoch"]  # ours

    return max(history, key=merit)["epoch"]


TOO_LOW_TO_TELL = 10  # Macro-F1. Below it few scores have crossed 0, however well learning goes


def is_over(history: History, settings: Settings) -> bool:
    """HPT §5.1: stop once `patience` epochs have brought no progress."""
    trained = [line for line in history if line["epoch"] > 0]
    if len(trained) >= settings.epochs:
        return True
    if not trained or not settings.patience:
        return False

    last_progress = best_epoch(trained, settings.schedule)
    if papers_score(trained[last_progress - 1]) < TOO_LOW_TO_TELL:  # ours: ask the loss too
        lowest_loss = min(trained, key=lambda line: line["loss"])
        last_progress = max(last_progress, lowest_loss["epoch"])
    return len(trained) - last_progress >= settings.patience


def fit(
    trainer: Trainer, calibrated: CalibratedModel, texts: dict[str, Tokens], run: RunFolder
) -> History:
    """Train epoch by epoch, from where the run stands. Its folder keeps the best model on dev."""
    history = run.resume(calibrated, trainer.optimiser, trainer.scaler)
    first_epoch = 0 if trainer.settings.on_sentence_encoder else 1
    while not is_over(history, trainer.settings):
        epoch = history[-1]["epoch"] + 1 if history else first_epoch
        started = time.perf_counter()
        if first_epoch == 0:  # ours: the untrained classifier competes with the epochs
            sentence_encoder.before_epoch(epoch, calibrated, run.tokenizer(), texts["train"])
        loss = trainer.epoch(texts["train"], epoch) if epoch > 0 else None
        seconds = time.perf_counter() - started

        dev_scores = scoring.calibrate_and_score(calibrated, texts["dev"])
        history.append({"epoch": epoch, "loss": loss, "seconds": seconds, **dev_scores})

        is_best = best_epoch(history, trainer.settings.schedule) == epoch
        if is_best:
            run.save_best(calibrated)
        run.save_for_resume(calibrated, trainer.optimiser, trainer.scaler, history)
        progress.show_epoch(history[-1], is_best, len(texts["train"]), started)
    return history


def train(flags: Flags) -> RunFolder:
    hardware = Hardware(flags.device, flags.precision, training=True)
    run_start.check_free(flags)

    # The data comes first, so that a fault in it shows before an encoder is downloaded.
    dataset = load_dataset(flags)
    progress.show_data(dataset)

    # The encoder and its tokenizer. With them, all that the flags left open can be settled.
    if flags.encoder:
        bert, tokenizer = pretrained.load(flags.encoder)
    else:
        bert = None
        training_texts = [example.text for example in dataset.splits["train"]]
        tokenizer = run_start.saved_tokenizer(flags) or learn_tokenizer(training_texts)
    settings = resolve(flags, dataset, bert.config if bert else None)

    # The model, and around it what turns its outputs into paths and probabilities. That has a few
    # numbers of its own, such as a threshold, which are fitted on dev after each epoch.
    torch.manual_seed(settings.seed)
    model = build_model(settings, dataset.tree, tokenizer, bert)
    calibrated = CalibratedModel(model, dataset.tree, hardware)
    speedups.prepare(calibrated, hardware, settings.compile)
    trainer = Trainer(model, bert, settings, hardware)

    texts = dataset.tokenise(tokenizer, model, settings.max_length)
    progress.show_model(settings, calibrated, texts, tokenizer)
    if settings.ump_mg.split_words:  # UMP-MG's own encoder sees its words in random pieces
        texts["train"] = SplitTokens(texts["train"], tokenizer)

    with run_start.open_to_train(settings, dataset, tokenizer) as run:
        if run.is_finished():
            return run
        history = fit(trainer, calibrated, texts, run)

        # Test data is scored here alone: once, with the best epoch's model, as predict.py runs it.
        run.load_best(calibrated)
        calibrated.hardware = Hardware(settings.device, settings.precision, training=False)
        scores = scoring.final_scores(calibrated, texts, dataset.train_counts)
        run.finish(scores, calibrated, history, best_epoch(history, settings.schedule))

    progress.show_results(scores, calibrated, dataset, texts["test"])
    return run


@command()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv, METHODS)
    run = train(flags)
    progress.suggest_next(run.path, flags)


if __name__ == "__main__":
    main()
