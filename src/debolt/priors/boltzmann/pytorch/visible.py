"""A Gaussian visible layer on a device. `priors.normal.whitening` states the algebra."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from debolt.priors.boltzmann.pytorch.sweeps import on
from debolt.priors.gaussian.whitening import Whitening


class DeviceWhitening(Whitening):
    """Its arrays are float64 tensors."""

    centre: Any
    units: Any
    scales: Any
    axes: Any

    @classmethod
    def of(cls, whitening: Whitening, device: torch.device) -> Self:
        arrays = {
            name: own for name in ("centre", "units", "scales", "axes") if (own := getattr(whitening, name)) is not None
        }
        tensors: dict[str, Any] = {name: on(device, own, torch.float64) for name, own in arrays.items()}
        return cls(**tensors, orthonormal=whitening.orthonormal)

    def fetched(self) -> Whitening:
        return Whitening.from_arrays({name: own.numpy(force=True).copy() for name, own in self.to_arrays().items()})  # type: ignore[attr-defined]

    def unwhiten(self, standard: Any) -> Any:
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
    """z ~ N(μ, I) given some rows has mean μ + `correction` − μ A, and covariance I − A.

    A is (1 or rows, n) where it is diagonal, and (1 or rows, n, n) elsewhere.
    """

    def __init__(self, whitening: DeviceWhitening, observed: Tensor, variance: Tensor, seen: Tensor) -> None:
        self._diagonal_stretch = whitening.orthonormal
        residual = torch.where(seen, observed - whitening.centre, 0) / whitening.units
        noise = variance / (whitening.units.outer(whitening.units) if variance.ndim == 3 else whitening.units**2)
        shared = noise.ndim == 1 and bool(seen.all())
        seen = seen[:1] if shared else seen
        rotates = shared and whitening.orthonormal and bool(noise.max() - noise.min() <= 1e-9 * noise[0])
        if (whitening.axes is None and noise.ndim < 3) or rotates:
            gain = seen * whitening.scales / (whitening.scales**2 + noise)
            correction = (residual if whitening.axes is None else residual @ whitening.axes.T) * gain
            information = gain * whitening.scales
            self._root = (1 - information).clamp(min=0).sqrt().float()
        else:
            identity = torch.eye(len(whitening.scales), dtype=noise.dtype, device=noise.device)
            loading = whitening.scales[:, None] * (identity if whitening.axes is None else whitening.axes)
            total = loading.T @ loading + (noise if noise.ndim == 3 else torch.diag_embed(noise))
            total = torch.where(seen[:, :, None] & seen[:, None], total, identity)
            gain = torch.linalg.solve_ex(total, loading.T * seen[:, :, None]).result
            correction, information = _times(residual, gain), loading @ gain
            self._root = torch.linalg.cholesky_ex((1 + 1e-6) * identity - information).L.float()
        self.correction, self._information = correction.float(), information.float()

    def lateral_root(self, first: Tensor) -> Tensor:
        """L with L Lᵀ = Wᵀ (I − A) W."""
        return first.T * self._root[:, None] if self._root.ndim == 2 else first.T @ self._root

    def gradient(self, first: Tensor, mean: Tensor, hidden: Tensor, free: Tensor) -> list[Tensor]:
        """Of the first weights, the centre and the stretch, from the first hidden layer's states in each phase."""
        correction = self.correction - _times(hidden @ first.T, self._information)
        hidden, free = hidden - mean, free - mean
        centred = hidden @ first.T + correction
        weights = centred.T @ hidden / len(hidden) - first @ free.T @ free / len(free)
        information = self._information.mean(dim=0)
        if self._diagonal_stretch:
            stretch = (centred * correction).mean(dim=0) - (
                information.diag() if information.ndim == 2 else information
            )
        else:
            stretch = centred.T @ correction / len(hidden) - information
        return [weights, correction.mean(dim=0), stretch]


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return rows * matrices
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]
