"""The device, the precision, and the speed settings that are applied to a model from outside."""

import os

import torch
from torch import Tensor, nn

from console import InputError

PRECISIONS = ["float32", "bfloat16", "float16"]
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # on Linux, PyTorch then takes big tensors' memory in huge pages


class QuickDropout(nn.Dropout):
    """Random numbers are slow on a CPU, so each 64-bit draw decides four elements."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= round(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype) * (1 / (1 - self.p))


class RoundedLinear(nn.Linear):
    """A CPU builds a bfloat16 kernel for each new shape, so round the rows up to a few sizes that recur."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 2 or not torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        rows, x = len(x), x.to(torch.get_autocast_dtype("cpu"))
        padded = torch.cat([x, x.new_zeros(-rows % 32, x.shape[1])])
        return super().forward(padded).split([rows, len(padded) - rows])[0]


class Hardware:
    def __init__(self, device: str | None = None, precision: str | None = None, training: bool = False):
        try:
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.zeros(1, device=self.device).item()
        except (RuntimeError, AssertionError, ImportError):
            raise InputError(f"--device {device} is not available here: leave it out, or try cpu") from None
        if precision not in (None, *PRECISIONS):
            raise InputError(f"the precision {precision} is none of {', '.join(PRECISIONS)}")
        self.precision = precision or self.best_precision(training)

    def best_precision(self, training: bool) -> str:
        if self.device.type == "cuda":  # a T4 only emulates bfloat16
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
        # Some CPUs multiply bfloat16 natively, several times as fast. Their predictions stay in
        # float32, in which a text gets the same scores in any batch.
        native = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16")
        return "bfloat16" if self.device.type == "cpu" and training and native else "float32"

    def autocast(self) -> torch.autocast:
        """Matrix products run in the chosen precision. The weights stay in float32."""
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.device.type, half, enabled=self.precision != "float32")

    def scaler(self) -> torch.amp.GradScaler:
        """Loss scaling, without which small gradients vanish in float16."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")

    def prepare(self, model: nn.Module, compile: bool = False) -> None:
        model.to(self.device)
        quicker: dict[type, type] = {nn.Dropout: QuickDropout, nn.Linear: RoundedLinear}
        for module in model.modules():
            if self.device.type == "cpu":  # the same module and parameters, with another `forward`
                module.__class__ = quicker.get(type(module), type(module))
            if compile and type(module).__name__.endswith("Layer"):  # one layer's code serves all of its kind
                module.compile(dynamic=True)

    def keep_word_gradients(self, model: nn.Module) -> None:
        """A batch holds few of the vocabulary's words: add their rows to one lasting gradient, and make no other."""
        for module in model.modules():
            if self.device.type == "cpu" and isinstance(module, nn.Embedding) and module.num_embeddings > 10_000:
                module.sparse, module.weight.grad = True, torch.zeros_like(module.weight)
