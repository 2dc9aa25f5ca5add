"""The manual keeps up with the product."""

import json
import re
import tomllib
from pathlib import Path

import msgspec
import pytest
import typer

from sawtooth.cli import app
from sawtooth.settings import Settings, read_settings
from sawtooth_analysis.advice.alerts import RULES
from sawtooth_analysis.options import Thresholds
from sawtooth_analysis.tables import PUBLIC_COLUMNS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def page(name):
    return (ROOT / "docs" / name).read_text()


def flags(command):
    return {
        flag
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }


def test_the_reference_has_every_command_and_flag_and_no_others():
    text = page("commands.md")
    assert set(re.findall(r"^\| `sawtooth (\w+)", text, re.MULTILINE)) == set(COMMANDS)
    assert set(re.findall(r"--[a-z][a-z-]*", text)) - {"--help", "--version"} == set().union(
        *map(flags, COMMANDS.values())
    )
    assert all(f"`{table}`" in text for table in PUBLIC_COLUMNS)


def anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", [*PAGES, ROOT / "sample_traces/README.md"], ids=lambda p: str(p.relative_to(ROOT)))
def test_a_page_uses_only_flags_and_links_that_exist(path):
    text = path.read_text()
    for name, rest in re.findall(r"(?:^|[`/=$] ?)sawtooth ([a-z]+)([^`\n|#]*)", text, re.MULTILINE):
        assert set(re.findall(r"--[a-z][a-z-]*", rest)) <= flags(COMMANDS[name]) | {"--help"}, name + rest
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_example_settings_are_valid_and_name_every_key(tmp_path):
    example = re.search(r"```toml\n(.*?)```", page("commands.md"), re.DOTALL)[1]
    (tmp_path / "sawtooth.toml").write_text(example)
    assert read_settings(tmp_path / "sawtooth.toml").window_for("catalog-agent", None) == 200_000
    assert set(tomllib.loads(example)) | {"window", "trigger", "prices"} == set(Settings.__struct_fields__)


def test_the_manual_names_every_field_of_the_json(command):
    command("ingest", ROOT / "sample_traces/files/simulated-trigger-too-high.binpb.gz")

    def keys(value):
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return {*(value if isinstance(value, dict) else ())}.union(*map(keys, inner))

    asked = (["report"], ["whatif"], ["compare", "--split", "2026-12-01T12:00"], ["doctor"])
    found = keys([json.loads(command(*words, "--format", "json")[1]) for words in asked])
    assert len(found) > 100
    assert sorted(key for key in found if f"`{key}`" not in page("commands.md").partition("## JSON")[2]) == []


def test_every_alert_and_threshold_is_explained():
    names = [*(rule.__name__ for rule in RULES), *(field.name for field in msgspec.structs.fields(Thresholds))]
    assert [name for name in names if f"`{name}`" not in page("reports.md")] == []


def test_the_readme_lists_every_page():
    assert [path.name for path in PAGES[1:] if f"(docs/{path.name})" not in PAGES[0].read_text()] == []


def test_the_python_example_and_the_worked_example_run(command):
    Path("sample_traces").symlink_to(ROOT / "sample_traces")
    text = page("choosing-a-trigger.md")
    lines = [line.split("#")[0].split()[1:] for line in text.splitlines() if line.startswith("sawtooth ")]
    results = [command(*words) for words in lines]
    assert {status for status, _, _ in results} == {0}
    printed = "".join(output for _, output, _ in results)
    assert [block for block in re.findall(r"```text\n(.*?)```", text, re.DOTALL) if block not in printed] == []
    exec(re.search(r"```python\n(.*?)```", page("commands.md"), re.DOTALL)[1], {})
