"""The exceptions that veilmatch raises. Messages name the input, the cause and the fix."""

import re

MAX_INPUT_LENGTH = 240  # characters of one user input in a message or label
MAX_MESSAGE_LENGTH = 2000
_DATA_URI = re.compile(r"(data:[\w/+.;=-]{0,80},)\S{16,}")
_LONG_TOKEN = re.compile(rf"\S{{{MAX_INPUT_LENGTH + 1},}}")


def truncate_text(text: str, max_length: int = MAX_INPUT_LENGTH) -> str:
    """Return `text`, or its start and end if it is longer than `max_length` characters.

    The payload of a data URI is always removed, because it may encode an image of a subject.
    """
    text = _DATA_URI.sub(r"\1...", text)
    if len(text) <= max_length:
        return text
    kept_length = max_length // 3
    return f"{text[:kept_length]}...[{len(text):,} characters]...{text[-kept_length:]}"


def truncate_message(message: str) -> str:
    """Return `message` with every overlong input in it truncated."""
    message = _LONG_TOKEN.sub(lambda match: truncate_text(match[0]), message)
    return truncate_text(message, MAX_MESSAGE_LENGTH)


class VeilmatchError(Exception):
    """The base class of errors that invalid input causes, as opposed to bugs."""

    def __str__(self) -> str:
        return truncate_message(super().__str__())


class SettingsError(VeilmatchError):
    """A setting is unknown, out of range, or exceeds the available resources."""


class DataError(VeilmatchError):
    """A dataset is missing, corrupt, too small or in an unexpected layout."""


class WeightsError(VeilmatchError):
    """Pretrained weights are missing, corrupt or belong to another architecture."""


class ModelError(VeilmatchError):
    """A model directory is missing, corrupt or in a later format."""


class LicenseNotAccepted(ModelError):
    """A download needs the user's consent. `notice` states its license and its size."""

    def __init__(self, notice: str, advice: str = "") -> None:
        super().__init__(notice, advice)
        self.notice = notice

    def __str__(self) -> str:
        consent = "To accept, pass --accept-license (`accept_license=True` in Python)."
        return truncate_message(f"{self.notice} {consent} {self.args[1]}".strip())


class ModelMismatch(VeilmatchError):
    """Templates or a gallery come from another model, so they cannot be compared."""


class GalleryError(VeilmatchError):
    """A gallery cannot be opened, modified or searched as requested."""


class OutputError(VeilmatchError):
    """A result cannot be written to the requested path."""


class UnsupportedRate(VeilmatchError):
    """The calibration data is too small for an error rate. `lowest` is the minimum it supports."""

    def __init__(self, message: str, lowest: float = 1.0) -> None:
        super().__init__(message)
        self.lowest = lowest


class UnusablePhoto(VeilmatchError):
    """No template can be extracted from an image. Reports count failures by `code`."""

    code = "unusable"

    def __init__(self, label: str, reason: str) -> None:
        super().__init__(label, reason)
        self.label = label
        self.reason = reason

    def __str__(self) -> str:
        return truncate_message(f"{self.label}: {self.reason}")


class UnreadablePhoto(UnusablePhoto):
    """The file is missing, truncated or not an image, or the array's dtype or range is invalid."""

    code = "unreadable"


class PhotoTooLarge(UnusablePhoto):
    """The image has more pixels than the documented limit."""

    code = "too_large"


class NoSubjectFound(UnusablePhoto):
    """No usable face or iris was detected."""

    code = "not_found"


class TooLittleVisible(UnusablePhoto):
    """The quality gate rejected the image or pair: the target error rate would not hold for it."""

    code = "hidden"


class LowQuality(TooLittleVisible):
    """The image, or the pair, is too degraded for the target error rate to hold."""

    code = "low_quality"


class SeveralSubjects(UnusablePhoto):
    """Several faces or eyes were detected, and none is dominant."""

    code = "several"


class OtherSubjectMatched(UnusablePhoto):
    """An image to enroll is almost certainly of a subject who is enrolled under another name."""

    code = "other_subject"


class SourceUnrecorded(UnusablePhoto):
    """A reference cannot be enrolled again, because it has no source path."""

    code = "source_unrecorded"


class SourceChanged(UnusablePhoto):
    """The source file of a reference no longer has the pixels that were enrolled."""

    code = "source_changed"
