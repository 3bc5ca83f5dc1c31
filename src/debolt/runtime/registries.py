"""Classes that are found by name."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def register(registry: dict[str, Class], name: str, new: Class) -> None:
    """Add a class. A notebook may define its own again, but none may take the name of one from another module."""
    old = registry.get(name, new)
    if old.__module__ != new.__module__:
        raise TypeError(f"{new.__name__} can't be named {name!r}, which is the name of {old.__module__}.{old.__name__}")
    registry[name] = new
