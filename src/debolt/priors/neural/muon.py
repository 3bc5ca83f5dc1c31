"""The optimiser: Muon for the hidden layers' matrices, and Adam for all else."""

import math

import torch
from torch import Tensor, nn

_MUON_RATE = 0.02
_ADAM_RATE = 0.004
_WIDE_LAYER = 256  # inputs. A narrower layer needs larger steps to change its outputs as much.
_WEIGHT_DECAY = 0.02
_MOMENTUM = 0.9
_SECOND_MOMENTUM = 0.99
# Of the quintic iteration that takes a matrix's singular values toward 1 (Jordan and others, 2024).
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


class Muon(nn.Module):
    """An optimiser that moves each hidden matrix along its orthogonalised momentum.

    PyTorch's own takes neither convolutions nor float32, and bfloat16 is very slow on a processor that lacks it. This
    one is a module so that its state is saved as weights are.

    Parameters
    ----------
    model : torch.nn.Module
    hidden : torch.nn.Module
        The part of it whose matrices are orthogonalised.
    """

    n_steps: Tensor

    def __init__(self, model: nn.Module, hidden: nn.Module) -> None:
        super().__init__()
        matrices = {parameter for parameter in hidden.parameters() if parameter.ndim > 1}
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._is_matrix = [parameter in matrices for parameter in self._trained]
        self.momenta = nn.ParameterList([torch.zeros_like(parameter) for parameter in self._trained])
        squares = [torch.zeros_like(parameter) for parameter in self._trained if parameter not in matrices]
        self.squares = nn.ParameterList(squares)
        self.register_buffer("n_steps", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        """Move down the parameters' gradients, and clear them. `rate` and `decay` multiply its own."""
        self.n_steps += 1
        n_steps = int(self.n_steps)
        correction = math.sqrt(1 - _SECOND_MOMENTUM**n_steps) / (1 - _MOMENTUM**n_steps)
        squares = iter(self.squares)
        for parameter, is_matrix, momentum in zip(self._trained, self._is_matrix, self.momenta, strict=True):
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = None
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            if is_matrix:
                parameter.mul_(1 - min(rate * _MUON_RATE * _WEIGHT_DECAY * decay, 0.5))
                parameter.sub_(_orthogonalised(gradient.lerp(momentum, _MOMENTUM)), alpha=rate * _MUON_RATE)
            else:
                square = next(squares).lerp_(gradient.square(), 1 - _SECOND_MOMENTUM)
                step_size = rate * _ADAM_RATE * correction * _narrowness(parameter)
                parameter.addcdiv_(momentum, square.sqrt().add_(1e-8), value=-step_size)


def _narrowness(parameter: Tensor) -> float:
    """Give the factor by which a narrow layer's steps are larger."""
    if parameter.ndim < 2:
        return 1.0
    return max(math.sqrt(_WIDE_LAYER / parameter[0].numel()), 1.0)


def _orthogonalised(update: Tensor) -> Tensor:
    """Take a matrix's singular values toward 1, by the Newton-Schulz iteration."""
    matrix = update.reshape(len(update), -1)
    n_outputs, n_inputs = matrix.shape
    if n_outputs > n_inputs:
        matrix = matrix.T
    matrix = matrix / (matrix.norm() + 1e-12)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    if n_outputs > n_inputs:
        matrix = matrix.T * math.sqrt(n_outputs / n_inputs)
    return matrix.reshape(update.shape)
