"""Denoising rows: a table's, an array's, or whole small images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from debolt.core.moments import Moments
from debolt.core.queries import Likelihood
from debolt.images.inputs import ImageSet
from debolt.io import results
from debolt.io.cells import has_missing
from debolt.io.labels import in_column_order
from debolt.io.noise.level import signal_noise_level
from debolt.io.noise.placement import is_axis
from debolt.io.options import Data
from debolt.io.results import Batches, Quantity
from debolt.io.row_keys import row_keys
from debolt.io.rows import Rows
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.messages import option
from debolt.runtime.randomness import Stream
from debolt.selection.assessment import Assessment
from debolt.selection.cross_fitting import RowDenoiser, cross_fit, fingerprint, store_training_error
from debolt.selection.fitting import RowFit, Settings, fit_rows
from debolt.selection.neighbour_posterior import with_neighbours
from debolt.selection.neighbours import Keys, Neighbours
from debolt.selection.noise_learning import understated_noise
from debolt.selection.remaining_error import with_uncertain_rates
from debolt.selection.sampling import chosen_sampler
from debolt.tasks.denoising.draws import drawn_codes
from debolt.tasks.denoising.job import Diagnostics, Fit, Job, Result, Training
from debolt.tasks.learnt_noise import rates_of, with_learnt_noise


@dataclass(frozen=True)
class RowsJob(Job):
    """What tables and counts share: both are `Rows`."""

    rows: Rows

    @property
    def files(self) -> list[Path]:
        """The data's file, and the noise's."""
        return self.rows.files

    @property
    def is_clean(self) -> bool:
        """Whether no noise was given, and no cell is missing."""
        return self.rows.noise.channel is None and not has_missing(self.rows.cells.values)

    def describe_noise(self) -> str | None:
        """Say what the noise is, column by column."""
        return self.rows.describe_noise()

    def likelihood(self, fit: Fit, effort: float) -> Likelihood:
        """Score each row."""
        return fit.row_model().likelihood(self.rows, effort=effort)

    def training_of(self, fit: Fit) -> Training | None:
        """Give what the fit kept of its training data, if these are those very rows."""
        if fit.training is not None and fit.training.fingerprint == fingerprint(self.rows.observations):
            return fit.training
        return None


@dataclass(frozen=True)
class TableJob(RowsJob):
    """Rows to denoise one by one, and then by their neighbours if they have a time or a group.

    Attributes
    ----------
    keys : Keys
        The time and the group that the user named, if any.
    searches : bool
        Whether to look for a time or a group that wasn't named.
    """

    keys: Keys = field(default_factory=Keys, kw_only=True)
    searches: bool = field(default=True, kw_only=True)
    _neighbours_by_stream: dict[Stream, Neighbours | None] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        row_keys(self.rows, self.keys.time, self.keys.group, search=False)  # A wrong name is refused before the work.

    def without_search(self) -> Self:
        """Give a job that uses other rows only by a time or a group that was named."""
        return replace(self, searches=False)

    @property
    def is_noisy_signal(self) -> bool:
        """Whether it is a table of one axis, such as wavelength, and of signals along it that show white noise."""
        cells = self.rows.cells
        if cells.table is None or cells.labels:
            return False
        axes = [column for column in range(len(cells.table.names)) if is_axis(cells.table, column)]
        is_signal = ~np.isin(cells.table_columns, axes)
        return len(axes) == 1 and bool(is_signal.any()) and signal_noise_level(cells.values[:, is_signal]) is not None

    def weighted(self, sample_weight: Data) -> Self:
        """Take each row to have been observed this many times."""
        return replace(self, rows=self.rows.repeated(sample_weight))

    def with_learnt_noise(self, stream: Stream) -> Self:
        """Give a job in which any flips and confusions that are "auto" have been learnt."""
        rows = with_learnt_noise(self.rows, stream)
        if rows is self.rows:
            return self
        return replace(self, rows=rows)

    def like_input(self, values: Array, quantity: Quantity = Quantity.ESTIMATE) -> Data:
        """Give flat rows of codes back in the form that the data came in."""
        return results.like_input(self.rows, values, quantity)

    def fit(self, settings: Settings) -> Fit:
        """Choose and fit a prior, and whatever draws new rows best."""
        fit = self._fit_prior(settings)
        if settings.estimator is None:
            model = fit.row_model()
            model.sampler_ = chosen_sampler(model, self.rows.observations, settings.stream["sampler"])
        return fit

    def denoise(self, fit: Fit, with_std: bool = False) -> "TableResult":
        """Denoise each row. One that the model was fitted to gets a prior that never saw it."""
        return self._denoised(fit, self._neighbours(fit.row_model().stream), with_std)

    def fit_denoise(self, settings: Settings, with_std: bool = False) -> tuple[Fit, "TableResult"]:
        """Fit and denoise. It skips what denoising won't use: a sampler, and trees for columns left to neighbours."""
        self.rows.check_for_fitting()
        neighbours = self._neighbours(Stream(settings.seed))
        if neighbours is not None:
            settings = replace(settings, left_to_neighbours=tuple(neighbours.columns))
        fit = self._fit_prior(settings)
        return fit, self._denoised(fit, neighbours, with_std)

    def transform(self, fit: Fit) -> Data:
        """Denoise each row by the stored model alone, with a table's columns in the order that they had in `fit`."""
        if self.keys.is_named:
            result = self.without_search().denoise(replace(fit, training=None)).estimates()
        else:
            self.rows.warn_of_unseen()
            denoiser = RowDenoiser(fit.row_model())
            batches = denoiser.posteriors(self.rows.observations, False, None, self.rows.noise.unmeasured)
            result = TableResult(self, batches, Diagnostics()).estimates()
        return in_column_order(result, self.rows.schema.conventions.table_names or self.rows.schema.names)

    def draws(self, fit: Fit, count: int) -> Iterator[Data]:
        """Yield draws from the posterior."""
        return map(self.like_input, self.drawn_codes(fit, count))

    def drawn_codes(self, fit: Fit, count: int) -> Iterator[Array]:
        """Yield draws from the posterior, as flat rows of codes."""
        neighbours = self._neighbours(fit.row_model().stream)
        is_training_data = self.training_of(fit) is not None
        if neighbours is None:
            return drawn_codes(self.rows, fit, count, is_training_data)
        draws = drawn_codes(self.rows, fit, count, is_training_data, neighbours.predictors())
        return map(neighbours.with_copies, draws)

    def _fit_prior(self, settings: Settings) -> Fit:
        """Choose and fit a prior, and check it on rows that it didn't see."""
        data = self.rows.observations
        self.rows.check_for_fitting()
        progress.note(f"Columns: {self.rows.schema.describe()}.")
        row_fit = fit_rows(data, self.rows.schema, settings)
        training = Training(fingerprint(data))
        fit = Fit(row_fit.model, row_fit.choice, training, self.rows.noise.level)
        self._warn_if_understated(row_fit, settings.stream["given noise"])
        if data.counts is not None or not data.channel.is_noise:
            return replace(fit, diagnostics=Diagnostics(learnt_noise=rates_of(self.rows)))
        assessment, fold_priors = cross_fit(row_fit, self.rows.noise.unmeasured)
        store_training_error(row_fit.model, assessment, data)
        training = replace(training, assessment=assessment, fold_priors=fold_priors)
        return replace(fit, training=training, diagnostics=self._diagnostics(assessment))

    def _denoised(self, fit: Fit, neighbours: Neighbours | None, with_std: bool) -> "TableResult":
        data = self.rows.observations
        unmeasured = self.rows.noise.unmeasured
        self.rows.warn_of_unseen()
        denoiser = RowDenoiser(fit.row_model(), None if fit.training is None else fit.training.fold_priors)
        training = self.training_of(fit)
        assessment = None if training is None else training.assessment
        if assessment is None:
            assessment = denoiser.assess(data, unmeasured)
        self._note_neighbours(neighbours)
        with_variance = with_std or neighbours is not None
        batches: Batches = denoiser.posteriors(data, with_variance, assessment.safeguards, unmeasured)
        if neighbours is not None:
            posterior, assessment = with_neighbours(batches, assessment, data, unmeasured, neighbours)
            batches = [(slice(0, len(data)), posterior)]
        if assessment.safeguards is not None and assessment.safeguards.harmed.any():
            names = self.rows.join_names(assessment.safeguards.harmed)
            progress.note(f"Left as they are, since the model would make them worse: the columns {names}.")
        return TableResult(self, batches, self._diagnostics(assessment))

    def _neighbours(self, stream: Stream) -> Neighbours | None:
        """Find the columns that other rows help to predict."""
        if stream not in self._neighbours_by_stream:
            rows = self.rows
            candidates = row_keys(rows, self.keys.time, self.keys.group, self.searches)
            neighbours = Neighbours.of(rows.observations, rows.schema, candidates, self.keys, stream["neighbours"])
            self._neighbours_by_stream[stream] = neighbours
        return self._neighbours_by_stream[stream]

    def _note_neighbours(self, neighbours: Neighbours | None) -> None:
        if neighbours is not None:
            helped = self.rows.join_names(np.isin(np.arange(len(self.rows.schema)), list(neighbours.columns)))
            progress.note(f"Using {neighbours.keys.describe()} for {helped}, since held-out cells gain by it.")
        elif self.keys.is_named:
            progress.note(f"Not using {self.keys.describe()}, since held-out cells don't gain by it.")

    def _diagnostics(self, assessment: Assessment) -> Diagnostics:
        error = None if assessment.error is None else assessment.error.as_range(assessment.blanks)
        rates = rates_of(self.rows)
        error = with_uncertain_rates(error, rates, self.rows.observations)
        diagnostics = Diagnostics.of(error, assessment.contradiction, self.rows.noise.level)
        return replace(diagnostics, learnt_noise=rates)

    def _warn_if_understated(self, row_fit: RowFit, stream: Stream) -> None:
        if len(self.rows.schema.shape) > 1:  # An image's fine detail is a randomness of its own.
            return
        understated = understated_noise(row_fit, stream)
        if understated is None:
            return
        column, given, shown = understated
        name = self.rows.cells.name(column)
        progress.warn(
            f"The flip rate given for column {name}, {given:.3g}, is well under what the data shows: {shown.up:.3g} "
            f"(from {shown.low:.3g} to {shown.high:.3g}). Unless the excess is the column's own randomness, more is "
            f"left wrong than is estimated. To learn the rate, give {option('noise', 'flip:auto')}."
        )


@dataclass(frozen=True)
class WholeImagesJob(TableJob):
    """Many small images of one size, each of which is a row."""

    images: ImageSet

    @property
    def failures(self) -> list[str]:
        """What was wrong with any images that were left out."""
        return self.images.failures

    def like_input(self, values: Array, quantity: Quantity = Quantity.ESTIMATE) -> Data:
        """Give flat rows back as images."""
        return self.images.like_input(super().like_input(values, quantity), quantity is Quantity.ESTIMATE)


@dataclass
class TableResult(Result):
    """The posterior of each row.

    Attributes
    ----------
    job : TableJob
    batches : iterable of (slice, Moments)
        They are worked out as they are asked for, and only once, so that rows on disk needn't fit in memory.
    diagnostics : Diagnostics
    """

    job: TableJob
    batches: Iterable[tuple[slice, Moments]]
    diagnostics: Diagnostics

    def estimates(self) -> Data:
        """Give the estimate of each clean row."""
        return self.job.like_input(results.estimates(self.job.rows, self.batches))

    def means_and_stds(self) -> tuple[Data, Data]:
        """Give each cell's posterior mean and standard deviation."""
        means, stds = results.means_and_stds(self.job.rows, self.batches)
        return self.job.like_input(means, Quantity.MEAN), self.job.like_input(stds, Quantity.STD)
