"""Numbers as people read them."""

from sawtooth_reports.words import tokens


def test_a_size_halfway_between_two_thousands_keeps_its_half():
    assert [tokens(size) for size in (500, 12_400, 12_500, 12_600, 112_500)] == ["500", "12k", "12.5k", "13k", "112.5k"]
