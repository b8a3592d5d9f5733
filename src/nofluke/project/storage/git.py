"""The little that nofluke asks of git, which may be absent."""

import subprocess


def git(*arguments: str) -> str | None:
    """Run git, and return its output, or None if it fails."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8", errors="replace", check=False)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def commit_of(revision: str) -> str | None:
    found = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return found and found.strip()
