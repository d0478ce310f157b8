"""Typed objects of a model file's JSON. msgspec checks their keys, types and ranges."""

import re
from typing import Any, TypeVar

import msgspec

from tomrt.base.errors import TomrtError

T = TypeVar("T")


class UnknownFeatureError(TomrtError):
    """The file is for a later release."""


class Entry(msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every object in a model file's JSON.

    A reader refuses a key that it does not know. A key that has its default is not written, so a
    file that needs nothing new still opens in an older release.
    """


def parsed(given: Any, kind: type[T]) -> T:
    """Decoded JSON as this kind. Raises UnknownFeatureError for a key or a value that is new."""
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, UnknownFeatureError):
            raise error.__cause__ from None
        if found := re.search("(?:unknown field|Invalid value) [`']([^`']{0,40})", str(error)):
            raise UnknownFeatureError(repr(found[1])) from None
        raise TomrtError(f"its metadata is wrong: {str(error)[:200]}") from None
