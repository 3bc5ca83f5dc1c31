"""A machine in the terms that its estimator shows: its filters, and the schema of its columns."""

import numpy as np

from debolt.core.schema import Label, Schema
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.parameters import parameters_of
from debolt.runtime.arrays import Array


def filters(machine: Machine) -> Array:
    """Give what each first hidden unit's log-odds gain for each unit of a row: (hidden units, visible units)."""
    gains = parameters_of(machine)["weights"][0].T
    if machine.whitening is None:
        return gains
    kinds = machine.kinds
    units_a_column = np.where(kinds.is_categorical, kinds.n_categories, 1)
    is_gaussian = np.repeat(kinds.is_continuous, units_a_column)
    whitened_columns = machine.whitening.whiten(np.eye(is_gaussian.sum()))
    gains[:, is_gaussian] = (whitened_columns @ machine.real_weights).T
    return gains


def unnamed_schema(machine: Machine) -> Schema:
    """Give the schema of a machine that has seen no data. Its columns have no names, and its categories are numbers."""
    categories: dict[int, list[Label]] = {}
    for column, n_categories in enumerate(machine.kinds.n_categories.tolist()):
        if n_categories > 2:
            categories[column] = list(range(n_categories))
    return Schema((len(machine.kinds),), machine.kinds, None, categories)
