"""What the training loop asks of a method. HPT, UMP-MG and the baselines all fit this."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor, nn

from data import Batch
from taxonomy import Decoded


class Method(Protocol):
    """An `nn.Module` with two calls of its own."""

    prompt: list[int]  # the ids that it puts after each text

    def loss(self, batch: Batch) -> Tensor:
        """One number, to be minimised."""

    def predict(self, batch: Batch) -> Tensor | Decoded:
        """Scores, [texts, labels], with 0 between no and yes; or the labels, if it decodes them."""

    # These come with `nn.Module`.
    training: bool

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def train(self) -> object: ...


def room_for_text(method: Method, max_length: int) -> int:
    """How many tokens a text may have. A long text is cut, and the prompt never."""
    return max_length - len(method.prompt)
