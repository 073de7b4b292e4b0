"""Errors whose message alone tells a user what to mend."""

from pydantic import ValidationError


class InstsegError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(InstsegError, ValueError):
    """An image, data file or setting cannot be used."""


class ModelError(InstsegError):
    """A model's configuration or weights cannot be found or do not fit."""


class BackendError(InstsegError):
    """A backend is unavailable or gives wrong results."""


def describe_invalid(error: ValidationError) -> str:
    """Name the first few fields that failed validation, on one line."""
    faults = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()[:3])
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def first_line(error: BaseException) -> str:
    """Shorten a library's error to what fits inside one of ours."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
