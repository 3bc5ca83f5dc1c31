"""Where PyTorch runs: its threads, its precision and its random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from llvmlite.binding import get_host_cpu_features

from debolt.runtime import parallel
from debolt.runtime.randomness import Stream


@contextmanager
def running(stream: Stream, device: torch.device) -> Iterator[torch.Generator]:
    """Run PyTorch on debolt's threads, and yield a generator that is seeded by the stream.

    A user's network may draw from PyTorch's global generator, as dropout does. That is seeded too, and put back.
    """
    n_threads = torch.get_num_threads()
    torch.set_num_threads(parallel.thread_count())
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(stream["global"].seed)
            if device.type == "cuda":
                torch.cuda.manual_seed(stream["global"].seed)
            yield torch.Generator(device).manual_seed(stream["torch"].seed)
    finally:
        torch.set_num_threads(n_threads)


def mixed_precision(device: torch.device) -> torch.autocast:
    """Give a context in which training uses bfloat16, if the device has it. Answers are always in float32."""
    is_used = torch.is_grad_enabled() and has_bfloat16(device.type)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_used)


@cache
def has_bfloat16(device_type: str) -> bool:
    """Tell whether a device has instructions for bfloat16. Without them it is emulated, and far slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))
