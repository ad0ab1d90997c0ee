"""The speed settings, applied to a model from outside. bench/tricks.py shows what each gains."""

import ctypes
import math
import os
import platform
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attention import AttendWithinTexts, Packing, attention, fused_attention
from bert import BertLayer
from support.hardware import CPU, Hardware
from support.large_trees import skip_missing_edges
from ump_mg import DecoderLayer, EncoderLayer

# In float32 PyTorch multiplies with Intel's MKL, which leaves AMD's widest instructions unused.
ONEDNN_IS_QUICKER = bool(
    "AMD" in CPU.get("cpu_name", "")
    and CPU.get("avx512_f")
    and torch.backends.mkldnn.is_available()
)


def prepare(model: nn.Module, hardware: Hardware, compile: bool = False) -> None:
    """Move the model to the device, and make it quick there. Its parameters keep their names."""
    model.to(hardware.device)
    on_cpu = hardware.device.type == "cpu"

    if hardware.device.type == "cuda":
        avoid_cudnn_attention()
    if compile:
        compile_layers(model)
    elif on_cpu:
        use_quick_modules(model)

    if on_cpu:
        skip_missing_edges(model)
    if on_cpu and hardware.training:
        keep_freed_memory()


def avoid_cudnn_attention() -> None:
    """Given a mask, an H100 would use cuDNN, which builds a plan for each new shape of batch.

    That takes about a second, and an epoch of WOS has about 1,000 shapes. It is also reported to
    give NaN with masks (pytorch#196678).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def compile_layers(model: nn.Module) -> None:
    """Layer by layer, so that one layer's code serves all of its kind."""
    for module in model.modules():
        if isinstance(module, BertLayer | EncoderLayer | DecoderLayer):
            module.forward = compiled_in_training(module)  # type: ignore[method-assign]


def compiled_in_training(layer: nn.Module) -> Callable[..., Tensor]:
    """Scoring and searching bring other modes and shapes, each of which would be compiled anew."""
    plain = layer.forward
    compiled = torch.compile(plain, dynamic=True)

    def forward(*inputs: object) -> Tensor:
        return compiled(*inputs) if layer.training else plain(*inputs)

    return forward


def use_quick_modules(model: nn.Module) -> None:
    for name, child in model.named_children():
        if type(child) is nn.Linear:
            setattr(model, name, QuickLinear(child))
        elif type(child) is nn.Dropout:
            setattr(model, name, QuickDropout(child.p).train(child.training))
        elif type(child) is AttendWithinTexts:
            setattr(model, name, QuickAttend())
        else:
            use_quick_modules(child)


class QuickDropout(nn.Dropout):
    """Random numbers are slow on a CPU, so each 64-bit draw decides four elements."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64)
        draws.random_(-(2**63), None)  # over all 64 bits
        quarters = draws.view(torch.int16)[: x.numel()].view(x.shape)
        lowest_kept = round(self.p * 2**16) - 2**15  # an int16 is at least -2^15
        kept = (quarters >= lowest_kept).view(torch.uint8)
        return x * kept.to(x.dtype) * (1 / (1 - self.p))


class QuickLinear(nn.Module):
    """Through the oneDNN library, which PyTorch itself uses for half precision only."""

    ROWS = 32  # oneDNN builds a kernel for each shape, so the rows are rounded up to a multiple,
    FEW_ROWS = 4  # or to a finer one for a single short text
    NARROWEST = 256  # in a narrower layer, converting x costs what oneDNN gains

    def __init__(self, plain: nn.Linear):
        super().__init__()
        self.weight = plain.weight
        self.bias = plain.bias
        self.out_features, self.in_features = plain.weight.shape

    def forward(self, x: Tensor) -> Tensor:
        in_half = torch.is_autocast_enabled("cpu")
        pays = ONEDNN_IS_QUICKER and min(self.weight.shape) >= self.NARROWEST
        if x.dim() != 2 or not (in_half or pays):
            return F.linear(x, self.weight, self.bias)

        if in_half:
            x = x.to(torch.get_autocast_dtype("cpu"))
        rows = x.shape[0]
        spare = -rows % (self.ROWS if rows > self.ROWS else self.FEW_ROWS)
        if spare:
            x = torch.cat([x, x.new_zeros(spare, x.shape[1])])

        if in_half:
            y = F.linear(x, self.weight, self.bias)
        else:
            y = F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()
        return y.split([rows, spare])[0] if spare else y


class QuickAttend(AttendWithinTexts):
    LONG = 96  # tokens. Beyond it, padding costs more than a loop over the texts
    WIDE = 512  # beyond this width, half precision gains more than the fused kernel does

    def forward(
        self, q: Tensor, kv: Tensor, q_packing: Packing, kv_packing: Packing, causal: bool
    ) -> Tensor:
        if causal or kv_packing.is_real.shape[1] <= self.LONG:
            return super().forward(q, kv, q_packing, kv_packing, causal)

        each_q = q[None].split(q_packing.lengths, dim=1)
        each_kv = kv[None].split(kv_packing.lengths, dim=1)
        hides_only_padding = kv_packing.visible.shape[2] == 1

        results = []
        for text_q, text_kv, visible in zip(each_q, each_kv, kv_packing.visible, strict=True):
            k, v = text_kv.unbind(2)
            n = k.shape[1]
            visible = None if hides_only_padding else visible[None, :, :n, :n]
            results.append(self.kernel(text_q, k, v, visible)[0])
        return torch.cat(results)

    def kernel(self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
        """On a CPU, the fused kernel is quick in float32 alone."""
        if q.dtype == torch.float32:
            return fused_attention(q, k, v, visible)
        if q.shape[2] * q.shape[3] > self.WIDE:
            return attention(q, k, v, visible)
        with torch.autocast("cpu", enabled=False):
            return fused_attention(q.float(), k.float(), v.float(), visible).to(q.dtype)


M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """On Linux, each step would give its memory back, and the next wait for it page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)  # large blocks come from the heap too,
        libc.mallopt(M_TRIM_THRESHOLD, -1)  # which never shrinks


def keep_few_kernels() -> None:
    """Before oneDNN's first use. Its usual 1,024 would make a long prediction grow by 0.6 GB."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")  # PyTorch's cache around it
