import pytest

from pyplan.spec.wording import amount, bit_rate, counted, duration, number


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (0.012345, "0.0123"), (9.996, "10.0"), (12345.6, "12,346"), (1e-9, "1e-09")]
)
def test_numbers_keep_three_digits(value, text):
    assert number(value) == text


def test_a_value_that_rounds_up_takes_the_larger_unit():
    assert (amount(999_400), amount(999_600)) == ("999k", "1.00M")
    assert (duration(0.9994), duration(0.9996)) == ("999 ms", "1.00 s")


def test_rates_are_in_bits_and_have_no_exponent():
    assert (bit_rate(50e9), bit_rate(1.6e12), bit_rate(1e9 / 3)) == ("400 Gb/s", "12800 Gb/s", "2.667 Gb/s")


def test_plurals():
    assert [counted(n, "micro-batch") for n in (1, 1024)] == ["1 micro-batch", "1,024 micro-batches"]
    assert counted(0, "host") == "0 hosts"
