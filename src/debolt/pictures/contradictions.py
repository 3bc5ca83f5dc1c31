"""Whether pictures plainly contradict the noise that they are said to have."""

from debolt.analysis.remaining_error import RemainingError
from debolt.arrays import Array
from debolt.channels import Channel


def contradiction(pictures: list[Array], noise: Channel, error: RemainingError | None) -> str | None:
    return None
