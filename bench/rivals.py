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
from ump_mg import FEED_FORWARD_FACTOR, UMPMG, best_extensions

IGNORED = -100  # the target that F.cross_entropy skips


def padded(ids: Tensor, lengths: Tensor, fill: int, width: int | None = None) -> Tensor:
    rows = pad_sequence(list(ids.split(lengths.tolist())), batch_first=True, padding_value=fill)
    return F.pad(rows, (0, width - rows.shape[1]), value=fill) if width else rows


class TransformersHPT(nn.Module):
    """Tuned, or as `released` by the authors: every text padded to 512, every position scored."""

    def __init__(self, ours: HPT, released: bool):
        from transformers import BertConfig, BertForMaskedLM

        super().__init__()
        shape = ours.bert.config
        config = BertConfig(
            vocab_size=shape.vocabulary,
            hidden_size=shape.width,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            intermediate_size=shape.hidden,
            attention_probs_dropout_prob=0.0,
        )
        config._attn_implementation = "eager" if released else "sdpa"
        self.mlm: Any = BertForMaskedLM(config)
        self.released = released
        self.width = 512 if released else None
        self.has_head = shape.mlm_head
        self.V = shape.vocabulary
        self.ours = ours
        del ours.bert

    def forward(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The labels' scores, all states and, if released, all words' scores at all positions."""
        ours = self.ours
        ids = padded(ids, lengths, -1, self.width)
        slots = beside((ids.flatten() == self.V).nonzero()[:, 0], ours.pred)
        ids = beside(ids, ours.pred)

        templates, _ = ours.inject()
        as_word = self.mlm.get_input_embeddings()(ids.clamp(0, self.V - 1))
        as_learned = F.embedding((ids - self.V).clamp(min=0), torch.cat([ours.pred, templates]))
        x = torch.where(ids[..., None] < self.V, as_word, as_learned)
        h = self.mlm.bert(inputs_embeds=x, attention_mask=ids >= 0).last_hidden_state.flatten(0, 1)

        head = self.mlm.cls.predictions
        at_slots = head.transform(h[slots]) if self.has_head else h[slots]
        scores = ours.label_words(at_slots).unflatten(0, (len(ids), -1))
        return (scores * ours.on_level).sum(dim=1), h, head(h) if self.released else None

    def loss(self, batch: Batch) -> Tensor:
        ours = self.ours
        words, lengths = write_prompt(batch, ours.prompt)
        maskable = ours.is_text(words) & self.has_head
        ids, masked = mask_words(words, maskable, ours.specials.mask, self.V)
        scores, h, all_words = self(ids, lengths)
        loss = zmlce(scores, beside(ours.tree.multi_hot(batch.labels), h), ours.on_level)
        if not len(masked):
            return loss

        wanted = torch.full_like(words, IGNORED).index_copy_(0, masked, words[masked])
        wanted = padded(wanted, lengths, IGNORED, self.width).flatten()
        if self.released:
            return loss + F.cross_entropy(all_words, beside(wanted, h))
        rows = (wanted >= 0).nonzero()[:, 0]
        return loss + F.cross_entropy(self.mlm.cls(h[beside(rows, h)]), beside(wanted[rows], h))

    def predict(self, batch: Batch) -> Tensor:
        scores, _, _ = self(*write_prompt(batch, self.ours.prompt))
        return scores


class TorchUMPMG(nn.Module):
    def __init__(self, ours: UMPMG):
        super().__init__()
        config = ours.config
        self.transformer: Any = nn.Transformer(
            config.width,
            config.heads,
            config.layers,
            config.decoder_layers,
            FEED_FORWARD_FACTOR * config.width,
            config.dropout,
            "gelu",
            batch_first=True,
            norm_first=True,
        )
        # Dropout only where ours has it.
        for layer in [*self.transformer.encoder.layers, *self.transformer.decoder.layers]:
            layer.dropout.p = 0.0
        for module in self.transformer.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

        self.ours: Any = ours
        del ours.layers, ours.encoder.layers

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """H, [B, S, D], and where it is padding."""
        encoder = self.ours.encoder
        ids = beside(padded(batch.ids, batch.lengths, -1), encoder.words.weight)
        padding = ids < 0
        x = encoder.words(ids.clamp(min=0))
        if self.ours.config.neighbours:
            edged = F.pad(x * ~padding[:, :, None], (0, 0, 1, 1))
            x = x + encoder.neighbours(torch.cat([edged[:, :-2], edged[:, 2:]], dim=2))
        x = x + encoder.positions.weight[: ids.shape[1]]
        return self.transformer.encoder(x, src_key_padding_mask=padding), padding

    def decode(self, previous: Tensor, H: Tensor, padding: Tensor, nodes: Tensor) -> Tensor:
        steps = previous.shape[1]
        y = self.ours.labels.read(previous, nodes) + self.ours.positions.weight[:steps]
        mask = nn.Transformer.generate_square_subsequent_mask(steps, y.device)
        decoder = self.transformer.decoder
        return decoder(y, H, mask, memory_key_padding_mask=padding, tgt_is_causal=True)

    def loss(self, batch: Batch) -> Tensor:
        ours = self.ours
        root = ours.tree.root
        sequences = Batch.of([[root, *labels, root] for labels in batch.labels])
        labels = beside(padded(sequences.ids, sequences.lengths, IGNORED), ours.successors)

        nodes = ours.labels.nodes()
        y = self.decode(labels[:, :-1].clamp(min=0), *self.encode(batch), nodes)
        scores = ours.labels.score(y, nodes).flatten(0, 1)
        wanted = labels[:, 1:].flatten()
        return F.cross_entropy(scores, wanted, label_smoothing=ours.config.smoothing)

    def predict(self, batch: Batch) -> Tensor:
        """The same beam search, for a tree whose paths are all of one length."""
        ours = self.ours
        H, padding = self.encode(batch)
        nodes = ours.labels.nodes()
        texts = torch.arange(len(H), device=H.device)[:, None]

        written = torch.full((len(H), 1, 1), ours.tree.root, device=H.device)  # [B, K, steps]
        totals = torch.zeros(len(H), 1, device=H.device)
        for _ in range(ours.tree.depth + 1):
            B, K = totals.shape
            own = texts.expand(B, K).flatten()
            y = self.decode(written.flatten(0, 1), H[own], padding[own], nodes)
            step = ours.labels.score(y[:, -1], nodes).log_softmax(dim=-1).view(B, K, -1)

            allowed = ours.successors[written[:, :, -1]]
            extended = totals[:, :, None] + step
            totals, origins, labels = best_extensions(extended, allowed, ours.config.beam)
            written = torch.cat([written[texts, origins], labels[:, :, None]], dim=2)
        return written[:, 0]
