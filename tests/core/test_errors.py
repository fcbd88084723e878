import pickle

import pytest

from veilmatch.errors import (
    MAX_INPUT_LENGTH,
    MAX_MESSAGE_LENGTH,
    DataError,
    UnreadablePhoto,
    UnsupportedRate,
    truncate_text,
)


def test_text_within_the_limit_is_unchanged():
    assert truncate_text("a" * MAX_INPUT_LENGTH) == "a" * MAX_INPUT_LENGTH


@pytest.mark.parametrize("length", [MAX_INPUT_LENGTH + 1, 1_000_000])
def test_long_text_keeps_both_ends_and_states_its_length(length):
    text = truncate_text("start".ljust(length - 4, "x") + ".jpg")
    assert len(text) <= MAX_INPUT_LENGTH
    assert text.startswith("start")
    assert text.endswith(".jpg")
    assert f"[{length:,} characters]" in text


@pytest.mark.parametrize("repeats", [10, 10_000])
def test_data_uri_payload_is_never_echoed(repeats):
    error = UnreadablePhoto("data:image/png;base64," + "QUJD" * repeats, "no such file")
    assert str(error).startswith("data:image/png;base64,...")
    assert "QUJD" not in str(error)


@pytest.mark.parametrize(
    "user_input", ["x" * 100_000, "two words " * 10_000], ids=["token", "text"]
)
def test_message_is_bounded_and_keeps_its_cause(user_input):
    for error in (
        DataError(f"{user_input}: no such file"),
        UnreadablePhoto(user_input, "no such file"),
    ):
        assert len(str(error)) <= MAX_MESSAGE_LENGTH
        assert str(error).endswith(": no such file")


@pytest.mark.parametrize("error", [UnreadablePhoto("a.jpg", "empty"), UnsupportedRate("low", 0.1)])
def test_errors_survive_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))
