import pytest

import dotkit as dk
from dotkit.core.message_translation import translate_message
from dotkit.core.option_parsing import parse_labelled_numbers, parse_numbers

SPELLINGS = {
    name: lambda value, name=name: f"<{name} {value}>"
    for name in ("run", "max_variation", "band", "exclude")
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("This run is bad. Raise max_variation.", "This run is bad. Raise <max_variation None>."),
        ("Choose run= (--run).", "Choose <run None>."),
        ("Use --exclude (exclude= in Python).", "Use <exclude None>."),
        ("Pass band=(0.01, 0.1), or band=None.", "Pass <band (0.01, 0.1)>, or <band None>."),
        ("Register it with aligned=True.", "Register it with aligned=True (in Python)."),
        ("data/max_variation.nirs: no 'run=1' in read(run=2), run-1 or max_variation.csv.", None),
    ],
)
def test_translate_message_replaces_parameters_only(message, expected):
    assert translate_message(message, SPELLINGS) == (expected or message)


def test_parse_labelled_numbers_takes_one_number_or_one_for_each_label():
    assert parse_labelled_numbers("30", "x") == 30
    assert parse_labelled_numbers("S1D1 = 30; S1D2=8", "x") == {"S1D1": 30, "S1D2": 8}
    assert parse_labelled_numbers("Tapping left=5", "x") == {"Tapping left": 5}
    with pytest.raises(dk.InputError, match="--separations must be"):
        parse_labelled_numbers("30,8", "--separations")


def test_parse_numbers_names_the_option():
    assert parse_numbers("690, 830", "x") == (690, 830)
    with pytest.raises(dk.InputError, match="--wavelength must be"):
        parse_numbers("red", "--wavelength")
