"""The device, the precision, and the speed settings that are applied to a model from outside."""

import ctypes
import os
import platform

import torch
from torch import Tensor, nn

from console import InputError

PRECISIONS = ["float32", "bfloat16", "float16"]
CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
# In float32 PyTorch multiplies with Intel's MKL, which leaves an AMD processor's widest instructions unused.
ONEDNN_IS_QUICKER = "AMD" in CPU.get("cpu_name", "") and CPU.get("avx512_f") and torch.backends.mkldnn.is_available()


class QuickDropout(nn.Dropout):
    """Random numbers are slow on a CPU, so each 64-bit draw decides four elements."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= round(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype) * (1 / (1 - self.p))


class QuickLinear(nn.Linear):
    """Through the oneDNN library, which PyTorch itself uses for half precision only.

    It builds a kernel for each new shape, so the rows are rounded up to a few sizes that recur.
    """

    def forward(self, x: Tensor) -> Tensor:
        half, rows = torch.is_autocast_enabled("cpu"), len(x)
        pays = ONEDNN_IS_QUICKER and min(self.weight.shape) >= 256  # in a narrow layer, converting x costs the gain
        if x.dim() != 2 or not rows or not (half or pays):
            return super().forward(x)
        x = x.to(torch.get_autocast_dtype("cpu")) if half else x
        if spare := -rows % 32:
            x = torch.cat([x, x.new_zeros(spare, x.shape[1])])
        y = super().forward(x) if half else super().forward(x.to_mkldnn()).to_dense()
        return y.split([rows, spare])[0] if spare else y


def keep_few_kernels() -> None:
    """Before oneDNN's first use. Its usual 1,024 kernels would make a long prediction grow by 0.6 GB."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # its own cache, and PyTorch's around it
        os.environ.setdefault(name, "64")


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
        return "bfloat16" if self.device.type == "cpu" and training and CPU.get("avx512_bf16") else "float32"

    def autocast(self) -> torch.autocast:
        """Matrix products run in the chosen precision. The weights stay in float32."""
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.device.type, half, enabled=self.precision != "float32")

    def scaler(self) -> torch.amp.GradScaler:
        """Loss scaling, without which small gradients vanish in float16."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")

    def prepare(self, model: nn.Module, compile: bool = False) -> None:
        model.to(self.device)
        quicker: dict[type, type] = {nn.Dropout: QuickDropout, nn.Linear: QuickLinear}
        for module in model.modules():
            if self.device.type == "cpu" and not compile:  # the same module and parameters, with another `forward`
                module.__class__ = quicker.get(type(module), type(module))
            if compile and type(module).__name__.endswith("Layer"):  # one layer's code serves all of its kind
                module.compile(dynamic=True)

    def lasting_gradients(self, model: nn.Module) -> dict[Tensor, Tensor]:
        """A batch holds few of the vocabulary's words: add their rows to one gradient that lasts, and make no other."""
        lasting = {}
        for module in model.modules():
            if self.device.type == "cpu" and isinstance(module, nn.Embedding) and module.num_embeddings > 1000:
                module.sparse, lasting[module.weight] = True, torch.zeros_like(module.weight)
        return lasting

    def keep_freed_memory(self) -> None:
        """On Linux, each step would give its memory back and the next would wait for it again, page by page."""
        if self.device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX: large blocks come from the heap too
            ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD: which never shrinks
