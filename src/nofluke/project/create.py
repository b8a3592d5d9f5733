"""`nofluke init`: write an ordinary DVC project, and never over a file."""

import shutil
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

from ruamel.yaml import YAML

from nofluke.config.folders import DATA, METRICS, REPORTS, RESULTS, RUNS
from nofluke.config.imports import PACKAGE
from nofluke.config.params import to_yaml
from nofluke.console import say
from nofluke.errors import UserError, unknown
from nofluke.project.dvc import configure_dvc
from nofluke.project.storage.dvc_files import new_project_id
from nofluke.project.storage.files import write_text
from nofluke.project.storage.git import git

# A wheel carries copies of the repository's own pipeline, studies and examples.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
EXAMPLES = SHIPPED / "examples"

Files = Mapping[str, str | Path]  # a name in the project, and its text or the file to copy

_UNLESS_PRESENT: Files = {
    "Makefile": EXAMPLES / "Makefile",
    ".gitignore": "__pycache__/\n.venv/\n/plan/\n/data/generated/\n/runs/\n/reports/\n/mlflow_store/\n/dvc_plots/\n",
    ".gitattributes": "* text=auto eol=lf\n",
    ".dvcignore": SHIPPED / ".dvcignore",
    ".dvc/config": SHIPPED / ".dvc/config",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
}


def init(folder: Path, study: str) -> None:
    create(folder, study, _shipped_study(study))
    say(f"Wrote a project in {folder.resolve()}. Start it there with `nofluke run`.")


def create(folder: Path, study: str, files: Files) -> None:
    pipeline = YAML().load(SHIPPED / "dvc.yaml")
    pipeline["stages"]["plan"]["deps"] = sorted(files.keys() - {"params.yaml"})
    pipeline["stages"]["plan"]["meta"] = {"project": new_project_id()}
    files = {**files, "dvc.yaml": to_yaml(pipeline)}
    # The places of the outputs have to be free as well.
    outputs = ["plan", "dvc.lock", *(str(folder / study) for folder in (DATA, RUNS, METRICS, RESULTS, REPORTS))]
    if (folder / "dvc.yaml").exists():
        raise UserError(
            f"{folder} is a project already. Nothing was written: use `nofluke run` there, or another folder."
        )
    taken = [name for name in [*files, *outputs] if _is_taken(folder / name, files.get(name))]
    if taken:
        raise UserError(f"{folder} already has {', '.join(taken)}. Nothing was written: choose another folder.")

    for name, content in {**_UNLESS_PRESENT, **files}.items():
        path = folder / name
        if path.exists() or path.is_symlink():
            say(f"Kept your {path}.")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            write_text(path, content)
    with chdir(folder):
        if git("rev-parse", "--git-dir") is None:
            git("init")
        configure_dvc()


def _is_taken(path: Path, content: str | Path | None) -> bool:
    """A file that is already where it would be copied to is in nobody's way."""
    return path.is_symlink() or (path.exists() and not (isinstance(content, Path) and path.samefile(content)))


def _shipped_study(name: str) -> Files:
    examples = sorted(params.parent.name for params in EXAMPLES.glob("*/params.yaml"))
    if name in examples:
        return {file.name: file for file in (EXAMPLES / name).iterdir() if file.suffix in (".py", ".yaml", ".npz")}
    shipped = YAML().load(SHIPPED / "params.yaml")
    if name not in shipped["studies"]:
        raise unknown("study", name, [*examples, *shipped["studies"]])
    study = shipped["studies"][name]
    variants = {key: variant for key, variant in shipped["variants"].items() if variant["study"] == name}
    data = {study["data"]["file"]: SHIPPED / study["data"]["file"]} if "file" in study["data"] else {}
    return {"params.yaml": to_yaml({"studies": {name: study}, "variants": variants}), **data}
