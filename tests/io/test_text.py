import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilmatch.io.text import normalize_name, parse_integer

SPACES = "\t\n\xa0\u1680\u2003\u2009\u2028\u202f\u205f\u3000"
INVISIBLE = (
    "\x00\x1b\xad\u034f\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202e\u2060\u2066\u2069"
    "\u3164\ufe0f\ufeff\U000e0041"
)
SIGNIFICANT_SEQUENCES = {
    "persian": "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627",
    "sinhala": "\u0dc1\u0dca\u200d\u0dbb\u0dd3",
    "malayalam": "\u0d30\u0d3e\u0d2e\u0d28\u0d4d\u200d",
    "mongolian": "\u182c\u1820\u1837\u180e\u1820",
    "ideograph": "\u845b\U000e0100\u57ce",
    "emoji": "\U0001f469\U0001f3fd\u200d\U0001f4bb \u2764\ufe0f\u200d\U0001f525 1\ufe0f\u20e3",
    "flag": "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
}


def test_white_space_collapses_to_one_space():
    for space in SPACES:
        assert normalize_name(f"{space}Ada{space} {space}Lovelace{space}") == "Ada Lovelace"


def test_invisible_characters_are_removed():
    for character in [*INVISIBLE, "\x1b[1;32m"]:
        assert normalize_name(character.join(["", "Zoe", "\u0308 ", " L", ""])) == "Zoë L"
        assert normalize_name(f"김{character}연아") == "김연아"


@pytest.mark.parametrize("script", SIGNIFICANT_SEQUENCES)
def test_significant_joiners_and_selectors_are_kept(script):
    name = SIGNIFICANT_SEQUENCES[script]
    assert normalize_name(name) == name
    assert normalize_name(f"\u200c\u200f{name}\u200b\u200c") == name


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(SPACES + INVISIBLE + "e\u0308" + "".join(SIGNIFICANT_SEQUENCES.values())))
def test_normalize_name_is_idempotent(text):
    name = normalize_name(text)
    assert normalize_name(name) == name


def test_parse_integer():
    assert [parse_integer(text) for text in ("2", "02", "2.0", "2,00", "2.000E+00")] == [2] * 5
    assert {
        parse_integer(text) for text in ("", "2.5", "2.5e+00", "-2", "2.000", "two", "9" * 5000)
    } == {None}
