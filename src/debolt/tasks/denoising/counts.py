"""Correcting counts of noisy bit strings, such as a quantum computer's readout."""

from dataclasses import dataclass
from typing import NoReturn

from debolt.io.files.counts import Spelling, by_string
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.selection import counts
from debolt.selection.cross_fitting import fingerprint
from debolt.selection.fitting import Settings, fit_counts
from debolt.tasks.denoising.job import Diagnostics, Fit, Result, Training
from debolt.tasks.denoising.tables import RowsJob


@dataclass(frozen=True)
class CountsJob(RowsJob):
    """Distinct strings, each with its number of shots. `spelling` is how the user wrote them."""

    spelling: Spelling

    def fit(self, settings: Settings) -> Fit:
        """Choose and fit a prior, and check the noise against the shots."""
        data = self.rows.observations
        progress.note(f"Columns: {self.rows.schema.describe()}.")
        model, choice = fit_counts(data, self.rows.schema, settings)
        contradiction = counts.contradiction(data, settings.stream)
        training = Training(fingerprint(data))
        return Fit(model, choice, training, diagnostics=Diagnostics(None, contradiction))

    def denoise(self, fit: Fit, with_std: bool = False) -> "CountsResult":
        """Give the distribution of clean strings. A model that doesn't explain the shots is set aside."""
        data = self.rows.observations
        model = fit.row_model()
        stream = model.stream["counts"]
        prior = model.running_prior
        is_fitted_to_these = self.training_of(fit) is not None
        diagnostics = fit.diagnostics
        if not is_fitted_to_these:
            diagnostics = Diagnostics(None, counts.contradiction(data, stream))
            if not counts.explains(prior, data, stream):
                progress.note("The model doesn't explain these counts, so they are corrected without it.")
                _, prior, _ = counts.chosen_prior(data, stream)
                is_fitted_to_these = True
        strings, probabilities = counts.distribution(prior, data, is_fitted_to_these, stream)
        return CountsResult(by_string(strings, probabilities, self.spelling), diagnostics)


@dataclass
class CountsResult(Result):
    """The probability of each clean string."""

    distribution: dict[str, float]
    diagnostics: Diagnostics

    def estimates(self) -> dict[str, float]:
        """Give `distribution`."""
        return self.distribution

    def means_and_stds(self) -> NoReturn:
        """Refuse, since there are no cells."""
        raise InputError("counts give a corrected distribution, which has no standard deviations: use `denoise`")
