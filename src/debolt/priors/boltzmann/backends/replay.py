"""Replay many small steps as a CUDA graph, since launching a step takes several times as long as its work."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_MIN_TO_RECORD = 16  # Recording costs about as much as launching this many of the plainest steps.


def step_through(step: Callable[..., None], inputs: dict[str, Tensor], state: Tensor, history: Tensor) -> None:
    """Call `step` with each entry of the inputs in turn. It changes `state`, whose last values fill `history`.

    A step may not draw random numbers, or move anything to or from the host.
    """
    count = len(next(iter(inputs.values())))
    skipped = count - len(history)
    if not state.is_cuda or count < _MIN_TO_RECORD:
        for index, entries in enumerate(zip(*inputs.values(), strict=True)):
            step(**dict(zip(inputs, entries, strict=True)))
            if index >= skipped:
                history[index - skipped] = state
        return
    counter = torch.zeros(1, dtype=torch.long, device=state.device)  # A graph can only count on the device.

    def next_step() -> None:
        step(**{name: entries.index_select(0, counter)[0] for name, entries in inputs.items()})
        if len(history):
            slot = counter
            if skipped:
                slot = (counter - skipped).clamp_(min=0)  # Early states land in the first slot, and are overwritten.
            history.index_copy_(0, slot, state[None])
        counter.add_(1)

    _recorder(state.device).repeat(next_step, count)


class _Recorder:
    """A maker of CUDA graphs. `torch.cuda.graph` would do, but it empties the allocator's cache each time."""

    def __init__(self, device: torch.device) -> None:
        self._lock = threading.Lock()
        self._stream = torch.cuda.Stream(device)
        self._last: torch.cuda.CUDAGraph | None = None  # Keeps the memory that the next graph takes over.

    def repeat(self, step: Callable[[], None], count: int) -> None:
        """Run `step` once, record it, and replay it until it has run `count` times."""
        main = torch.cuda.current_stream(self._stream.device)
        graph = torch.cuda.CUDAGraph()
        with self._lock, torch.cuda.stream(self._stream):
            self._stream.wait_stream(main)
            step()  # Whatever is set up on first use can't be recorded.
            pool = self._last.pool() if self._last else None
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
            for _ in range(count - 1):
                graph.replay()
            self._last = graph
            main.wait_stream(self._stream)


_recorder = cache(_Recorder)
