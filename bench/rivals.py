"""What the speed benchmark compares with: HPT on `transformers`, and UMP-MG on `nn.Transformer`.

They borrow our graph layers and losses, so only the Transformers and the batching differ.
Like ours, they have no dropout on attention weights.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from data import Batch, beside
from hpt import HPT, write_prompt
from losses import mask_words, zmlce
from ump_mg import UMPMG


def padded(ids: Tensor, lengths: Tensor, fill: int, width: int | None = None) -> Tensor:
    rows = pad_sequence(list(ids.split(lengths.tolist())), batch_first=True, padding_value=fill)
    return F.pad(rows, (0, width - rows.shape[1]), value=fill) if width else rows


class TransformersHPT(nn.Module):
    """Tuned, or as `released` by the authors: every text padded to 512, every position scored."""

    def __init__(self, ours: HPT, released: bool):
        from transformers import BertConfig, BertForMaskedLM

        super().__init__()
        c, self.released = ours.bert.config, released
        config = BertConfig(
            vocab_size=c.vocabulary,
            hidden_size=c.width,
            num_hidden_layers=c.layers,
            num_attention_heads=c.heads,
            intermediate_size=c.hidden,
            attention_probs_dropout_prob=0.0,
        )
        config._attn_implementation = "eager" if released else "sdpa"
        self.mlm: Any = BertForMaskedLM(config)
        self.has_head, self.V, self.ours = c.mlm_head, c.vocabulary, ours
        del ours.bert

    def forward(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        ours, head = self.ours, self.mlm.cls.predictions
        ids = padded(ids, lengths, -1, 512 if self.released else None)
        slots = beside((ids.flatten() == self.V).nonzero()[:, 0], ours.pred)
        ids, learned = beside(ids, ours.pred), torch.cat([ours.pred, ours.inject()[0]])
        words = self.mlm.get_input_embeddings()(ids.clamp(0, self.V - 1))
        x = torch.where(
            ids[..., None] < self.V, words, F.embedding((ids - self.V).clamp(min=0), learned)
        )
        h = self.mlm.bert(inputs_embeds=x, attention_mask=ids >= 0).last_hidden_state.flatten(0, 1)
        at_slots = head.transform(h[slots]) if self.has_head else h[slots]
        scores = ours.label_words(at_slots).unflatten(0, (len(ids), -1))
        return (scores * ours.on_level).sum(dim=1), h, head(h) if self.released else None

    def loss(self, batch: Batch) -> Tensor:
        ours = self.ours
        words, lengths = write_prompt(batch, ours.prompt)
        ids, masked = mask_words(
            words, ours.is_text(words) & self.has_head, ours.specials.mask, self.V
        )
        scores, h, all_words = self(ids, lengths)
        loss = zmlce(scores, beside(ours.tree.multi_hot(batch.labels), h), ours.on_level)
        wanted = torch.full_like(words, -100).index_copy_(0, masked, words[masked])
        wanted = padded(wanted, lengths, -100, 512 if self.released else None).flatten()
        if not len(masked):
            return loss
        if self.released:
            return loss + F.cross_entropy(all_words, beside(wanted, h))
        rows = (wanted >= 0).nonzero()[:, 0]
        return loss + F.cross_entropy(self.mlm.cls(h[beside(rows, h)]), beside(wanted[rows], h))

    def predict(self, batch: Batch) -> Tensor:
        return self(*write_prompt(batch, self.ours.prompt))[0]


class TorchUMPMG(nn.Module):
    def __init__(self, ours: UMPMG):
        super().__init__()
        s = ours.config
        self.transformer: Any = nn.Transformer(
            s.width,
            s.heads,
            s.layers,
            s.decoder_layers,
            2 * s.width,
            s.dropout,
            "gelu",
            batch_first=True,
            norm_first=True,
        )
        for layer in [*self.transformer.encoder.layers, *self.transformer.decoder.layers]:
            layer.dropout.p = layer.self_attn.dropout = getattr(
                layer, "multihead_attn", layer.self_attn
            ).dropout = 0.0
        self.ours: Any = ours
        del ours.layers, ours.encoder.layers

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        encoder = self.ours.encoder
        ids = beside(padded(batch.ids, batch.lengths, -1), encoder.words.weight)
        x = encoder.words(ids.clamp(min=0)) + encoder.positions.weight[: ids.shape[1]]
        return (
            self.transformer.encoder(x, src_key_padding_mask=ids < 0),
            ids < 0,
            self.ours.labels.nodes(),
        )

    def decode(self, previous: Tensor, H: Tensor, padding: Tensor, nodes: Tensor) -> Tensor:
        y = self.ours.labels.read(previous, nodes) + self.ours.positions.weight[: previous.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(y.shape[1], y.device)
        y = self.transformer.decoder(
            y, H, mask, memory_key_padding_mask=padding, tgt_is_causal=True
        )
        return self.ours.labels.score(y, nodes)

    def loss(self, batch: Batch) -> Tensor:
        root = self.ours.tree.root
        labels = Batch.of([[root, *labels, root] for labels in batch.labels])
        labels_in_rows = beside(padded(labels.ids, labels.lengths, -100), self.ours.successors)
        scores = self.decode(labels_in_rows[:, :-1].clamp(min=0), *self.encode(batch))
        return F.cross_entropy(
            scores.flatten(0, 1),
            labels_in_rows[:, 1:].flatten(),
            label_smoothing=self.ours.config.smoothing,
        )

    def predict(self, batch: Batch) -> Tensor:
        """Greedy and constrained, with the text encoded once."""
        encoded, root = self.encode(batch), self.ours.tree.root
        written = torch.full((len(batch.lengths), 1), root, device=encoded[0].device)
        for _ in range(self.ours.tree.depth + 1):
            scores = self.decode(written, *encoded)[:, -1].masked_fill(
                ~self.ours.successors[written[:, -1]], -torch.inf
            )
            written = torch.cat([written, scores.argmax(dim=1, keepdim=True)], dim=1)
        return written
