"""The contenders of bench/speed.py. Each can train on some rows of its texts, and predict them."""

import warnings
from argparse import Namespace
from functools import cached_property
from typing import Any

import torch

from bench.made_up import our_run
from bench.rivals import TorchUMPMG, TransformersHPT
from data import Tokens
from predict import Classifier
from support import speedups
from support.answers import answers
from support.calibrated import CalibratedModel
from support.hardware import Hardware
from train import Trainer

RELEASED = "released recipe"
SHORT = 64  # tokens. Such texts are predicted in larger batches, as all texts are on a GPU


class Contender:
    def __init__(self, name: str, args: Namespace):
        precision = "float32" if name == RELEASED else args.precision
        self.training = Hardware(args.device, precision, training=True)
        self.predicting = Hardware(args.device, precision)
        self.device = self.training.device

        texts = args.texts_a_round * (args.rounds + 1)
        self.run = our_run(args.method, args.encoder, args.texts, texts)
        self.model = self.run.model
        self.batch_size = self.run.settings.batch_size

    def train(self, rows: list[int]) -> None:
        self.model.train()
        for first in range(0, len(rows), self.batch_size):
            self.step(self.run.training_tokens, rows[first : first + self.batch_size])

    def step(self, tokens: Tokens, rows: list[int]) -> None:
        raise NotImplementedError

    def predict(self, rows: list[int]) -> None:
        raise NotImplementedError


class Ours(Contender):
    def __init__(self, name: str, args: Namespace):
        super().__init__(name, args)
        self.calibrated = CalibratedModel(self.model, self.model.tree, self.predicting)
        speedups.prepare(self.calibrated, self.training, compile="compiled" in name)
        bert = self.model.bert if self.run.settings.bert else None
        self.trainer = Trainer(self.model, bert, self.run.settings, self.training)

    def step(self, tokens: Tokens, rows: list[int]) -> None:
        self.trainer.step(tokens, rows)

    def predict(self, rows: list[int]) -> None:
        answers(self.calibrated, self.run.tokens.subset(rows))

    @cached_property
    def classifier(self) -> Classifier:
        """It freezes the model, which then cannot be trained."""
        return Classifier(self.calibrated, self.run.tokenizer, self.run.settings)

    def predict_singly(self, rows: list[int]) -> None:
        for row in rows:
            self.classifier.predict([self.run.texts[row]])


class Rival(Contender):
    def __init__(self, name: str, args: Namespace):
        super().__init__(name, args)
        warnings.filterwarnings("ignore", "enable_nested_tensor")
        self.is_tuned = name != RELEASED
        self.model: Any
        if args.method == "hpt":
            self.model = TransformersHPT(self.model, released=not self.is_tuned)
        else:
            self.model = TorchUMPMG(self.model)
        self.model.to(self.device)

        speedups.avoid_cudnn_attention()
        if self.is_tuned and self.device.type == "cpu":
            speedups.keep_freed_memory()
        if "compiled" in name:
            self.model.mlm.bert.compile(dynamic=True)

        lr = self.run.settings.lr
        self.optimiser = torch.optim.Adam(self.model.parameters(), lr, fused=self.is_tuned or None)
        self.scaler = self.training.scaler()

    def step(self, tokens: Tokens, rows: list[int]) -> None:
        with self.training.autocast():
            loss = self.model.loss(tokens.batch(rows))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

    def predict(self, rows: list[int]) -> None:
        tokens = self.run.tokens
        if self.is_tuned:
            rows = sorted(rows, key=lambda row: len(tokens.texts[row]))
        size = self.batch_size
        if self.device.type != "cpu" or len(tokens.texts[rows[-1]]) <= SHORT:
            size *= 4

        self.model.eval()
        for first in range(0, len(rows), size):
            with torch.inference_mode(), self.predicting.autocast():
                self.model.predict(tokens.batch(rows[first : first + size])).cpu()
