"""A coding agent's project is its repository."""

import subprocess

import pytest

import sawtooth
from sawtooth_ingest.projects import repository
from transcribing import Claude


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("/src/cli", "cli"),
        ("/src/cli/.worktrees/1", "cli"),
        ("/src/cli/.claude/worktrees/fix/cmd", "cli"),
        ("/src/cli.worktrees/fix", "cli"),
        ("/Users/me/.codex/worktrees/3f2a/cli", "cli"),
        ("C:\\src\\cli\\packages\\core", "cli"),
        ("/home/me", "~"),
    ],
)
def test_the_path_tells_the_repository(folder, name):
    assert repository(folder, may_look=False) == name


def test_git_tells_the_repository_of_any_subfolder_or_worktree_on_this_machine(tmp_path):
    (tmp_path / "shop/backend").mkdir(parents=True)
    git = ["git", "-C", tmp_path / "shop", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in ("init -q", "commit -q --allow-empty -m first", "worktree add -q ../hotfix"):
        subprocess.run([*git, *words.split()], check=True)
    for number, folder in enumerate(("shop/backend", "shop/since/deleted", "hotfix"), 1):
        Claude(f"s{number}", cwd=str(tmp_path / folder)).steps(number * 1_000).write(tmp_path / f"in/{number}.jsonl")
    sawtooth.ingest(tmp_path / "in", store=tmp_path / "store")
    assert sawtooth.load(tmp_path / "store").tasks["project"].to_list() == ["shop"] * 3
