"""A Gaussian visible layer on a device. `priors.normal.frame` states the algebra."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from debolt.priors.boltzmann.pytorch.sweeps import on
from debolt.priors.normal.frame import Frame


class DeviceFrame(Frame):
    """Its arrays are float64 tensors."""

    centre: Any
    units: Any
    scales: Any
    axes: Any

    @classmethod
    def of(cls, frame: Frame, device: torch.device) -> Self:
        arrays = {
            name: own for name in ("centre", "units", "scales", "axes") if (own := getattr(frame, name)) is not None
        }
        tensors: dict[str, Any] = {name: on(device, own, torch.float64) for name, own in arrays.items()}
        return cls(**tensors, orthonormal=frame.orthonormal)

    def fetched(self) -> Frame:
        return Frame.from_arrays({name: own.numpy(force=True).copy() for name, own in self.to_arrays().items()})  # type: ignore[attr-defined]

    def shift(self, standard: Any) -> Any:
        scaled = standard * self.scales
        return (scaled if self.axes is None else scaled @ self.axes) * self.units

    def stretched(self, step: Any) -> Self:
        step = step.double()
        if step.ndim == 1:
            return replace(self, scales=self.scales * step.exp())
        loading = self.scales[:, None] * self.axes
        loading = loading + step @ (loading + step @ loading / 2)
        scales = loading.norm(dim=1)
        return replace(self, scales=scales, axes=loading / scales[:, None])


class Given:
    """z ~ N(μ, I) given some rows has mean μ + `surprise` − μ A, and covariance I − A.

    A is (1 or rows, n) where it is diagonal, and (1 or rows, n, n) elsewhere.
    """

    def __init__(self, frame: DeviceFrame, observed: Tensor, variance: Tensor, seen: Tensor) -> None:
        self._diagonal_stretch = frame.orthonormal
        residual = torch.where(seen, observed - frame.centre, 0) / frame.units
        noise = variance / (frame.units.outer(frame.units) if variance.ndim == 3 else frame.units**2)
        shared = noise.ndim == 1 and bool(seen.all())
        seen = seen[:1] if shared else seen
        rotates = shared and frame.orthonormal and bool(noise.max() - noise.min() <= 1e-9 * noise[0])
        if (frame.axes is None and noise.ndim < 3) or rotates:
            gain = seen * frame.scales / (frame.scales**2 + noise)
            surprise = (residual if frame.axes is None else residual @ frame.axes.T) * gain
            information = gain * frame.scales
            self._root = (1 - information).clamp(min=0).sqrt().float()
        else:
            identity = torch.eye(len(frame.scales), dtype=noise.dtype, device=noise.device)
            loading = frame.scales[:, None] * (identity if frame.axes is None else frame.axes)
            total = loading.T @ loading + (noise if noise.ndim == 3 else torch.diag_embed(noise))
            total = torch.where(seen[:, :, None] & seen[:, None], total, identity)
            gain = torch.linalg.solve_ex(total, loading.T * seen[:, :, None]).result
            surprise, information = _times(residual, gain), loading @ gain
            self._root = torch.linalg.cholesky_ex((1 + 1e-6) * identity - information).L.float()
        self.surprise, self._information = surprise.float(), information.float()

    def lateral_root(self, first: Tensor) -> Tensor:
        """L with L Lᵀ = Wᵀ (I − A) W."""
        return first.T * self._root[:, None] if self._root.ndim == 2 else first.T @ self._root

    def gradient(self, first: Tensor, mean: Tensor, hidden: Tensor, free: Tensor) -> list[Tensor]:
        """Of the first weights, the centre and the stretch, from the first hidden layer's states in each phase."""
        surprise = self.surprise - _times(hidden @ first.T, self._information)
        hidden, free = hidden - mean, free - mean
        centred = hidden @ first.T + surprise
        weights = centred.T @ hidden / len(hidden) - first @ free.T @ free / len(free)
        information = self._information.mean(dim=0)
        if self._diagonal_stretch:
            stretch = (centred * surprise).mean(dim=0) - (information.diag() if information.ndim == 2 else information)
        else:
            stretch = centred.T @ surprise / len(hidden) - information
        return [weights, surprise.mean(dim=0), stretch]


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return rows * matrices
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]
