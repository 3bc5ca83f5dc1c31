"""The optional libraries that some formats and priors need."""

from importlib import import_module

from debolt.runtime.errors import InputError

_EXTRAS = {"astropy": "astropy", "nibabel": "nibabel", "pyreadstat": "surveys", "torch": "torch"}


def require(library: str, needed_by: object) -> None:
    """Raise an error that says how to install `library`, unless it can be imported."""
    try:
        import_module(library)
    except ImportError:
        command = f'pip install ".[{_EXTRAS[library]}]"'
        raise InputError(f"{needed_by} needs {library}. In debolt's folder, run: {command}") from None
