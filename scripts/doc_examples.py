"""Run the examples, and rewrite their pictures and what stands after `<!-- example: NAME -->` in the docs."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from nofluke.engine.pictures import draw, of_scores
from nofluke.project.storage.results import read_results
from nofluke.report import tables, words
from nofluke.report.tables import Table, markdown_text
from scripts.doc_tables import ROOT, pages

PICTURES = {"copying": "test_sets", "grokking": "curve_accuracy", "digits": "ablation_cnn"}
PICTURES |= {"lottery": "replicates", "physics": "replicates", "cartpole": "curve_reward"}


def python_in(page: Path) -> str:
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def readme() -> str:
    with patch("builtins.print") as printing:
        exec(python_in(ROOT / "README.md"), {"__name__": "__main__"})
    result = printing.call_args.args[0]
    pictures = draw(of_scores, result._results, lambda study: result._memory.studies[study.name], ["png"])
    (ROOT / "docs/images/readme.png").write_bytes(pictures["replicates"]["png"])
    study = result._results.study
    return f"{without_last_column(tables.summary(study))}\n{markdown_text(words.best(study))}\n"


def example(name: str, scratch: Path) -> str:
    for folder, *command in [(scratch, "init", name, "--from", name), (scratch / name, "run")]:
        subprocess.run([sys.executable, "-m", "nofluke", *command], cwd=folder, check=True)
    shutil.copyfile(scratch / name / f"results/{name}/plots/{PICTURES[name]}.png", ROOT / f"docs/images/{name}.png")
    study = read_results(name, scratch / name).study
    if study.ablations:
        return tables.setting_effects(study).markdown()
    missed = [each for each in words.answer(study) if " never reached the goal of " in each]
    return "\n".join([without_last_column(tables.summary(study)), *(f"- {markdown_text(each)}" for each in missed), ""])


def without_last_column(table: Table) -> str:
    return Table(table.header[:-1], [row[:-1] for row in table.rows]).markdown()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        found = {"readme": readme()} | {name: example(name, Path(scratch)) for name in PICTURES}
    for page in pages():
        text = page.read_text(encoding="utf-8")
        text = re.sub(
            r"(<!-- example: (\w+) -->\n).*?(?=<!-- end -->)", lambda at: at[1] + found[at[2]], text, flags=re.DOTALL
        )
        page.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
