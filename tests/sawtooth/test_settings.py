from sawtooth.settings import read_settings


def test_settings_pasted_with_no_break_spaces_mean_the_same(tmp_path):
    text = '[schedules.weekly]\ncron = "30 8 * * MON"'
    (path := tmp_path / "sawtooth.toml").write_text(text.replace(" ", "\N{NO-BREAK SPACE}"), encoding="utf-8")
    assert read_settings(path).schedules["weekly"].cron == "30 8 * * MON"
