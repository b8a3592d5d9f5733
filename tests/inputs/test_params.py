import shutil
from contextlib import chdir, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT, Project
from ruamel.yaml import YAML

from nofluke.config.params import read_params
from nofluke.errors import UserError
from nofluke.project.plan import make_plan

PARAMS = """\
studies:
  s:
    data: {task: teacher, train_rows: 50}
    replicates: 4
    training: {lr: 1e-3, epochs: 2}
    compare: {metric: mse, reference: a, margin: 0.05}
    claims: {first: {variant: b, beats: a}}
variants:
  a: {study: s, model: transformer, options: {heads: 2}}
  b: {study: s, model: linear}
"""


def plan_of(folder, text):
    (folder / "params.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    with chdir(folder):
        return make_plan(read_params())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("replicates", "replicats", ["studies.s", "'replicats'", "Did you mean 'replicates'", "seed"]),
        ("replicates: 4", "replicates: 4\n    replicates: 5", ["line 5", "duplicate key", "replicates"]),
        ("replicates: 4", "replicates: 0", ["studies.s.replicates", "greater than or equal to 1", "not 0"]),
        ("replicates: 4", "replicates: true", ["studies.s.replicates", "integer", "True"]),
        ("replicates: 4", "replicates: 1e9", ["studies.s.replicates", "10000"]),
        ("train_rows: 50", "train_rows: 1e7, features: 999", ["studies.s.data", "over the limit"]),
        ("lr: 1e-3", "lr: fast", ["studies.s.training.lr", "number", "'fast'"]),
        ("lr: 1e-3", "lr: .nan", ["studies.s.training.lr", "finite"]),
        ("lr: 1e-3", "optimizer: adamax", ["optimizer", "adamw, keras_adam", "'adamax'"]),
        ("lr: 1e-3", "loss: hinge", ["training", "'hinge'", "mae"]),
        ("model: transformer", "model: transfomer", ["variants.a.model", "'transfomer'", "gaussian_process"]),
        ("model: linear", "model: 'gone.py:Net'", ["variants.b.model", "no file gone.py"]),
        ("model: linear", "model: 'sklearn.svm:SVR', options: {c: 1}", ["variants.b.options", "'c'", "epsilon"]),
        ("model: linear", "model: linear, training: {lr: 1}", ["variants.b.training", "lr would have no effect"]),
        ("model: linear", "like: a, training: {momentum: 0.9}", ["variants.b.training", "momentum would have no"]),
        ("model: linear", "model: 'sklearn.svm:SVR', options: {C: .inf}", ["variants.b.options", "finite"]),
        ("model: linear", "model: sigmoid_layer", ["variants.b", "last_digit"]),
        ("lr: 1e-3", "loss: cross_entropy", ["'cross_entropy'", "for numbers", "mse"]),
        ("50}\n    replicates: 4", "1e7}\n    replicates: 1e4", ["studies.s.data", "for a study"]),
        ("model: linear", "like: b", ["variants.b.like", "Choose from: a"]),
        ("task: teacher", "task: teach", ["studies.s.data", "'teach'", "waves"]),
        ("b: {study: s", "b: {study: t", ["variants.b.study", "'t'", "Choose from: s"]),
        ("reference: a", "reference: c", ["compare.reference", "'c'", "a, b, random_guess"]),
        ("metric: mse", "metric: f1", ["compare.metric", "'f1'", "accuracy"]),
        ("beats: a", "beats: z", ["claims.first.beats", "'z'"]),
        ("heads: 2", "heads: 3", ["variants.a.options", "heads: 3", "width 4", "1, 2, 4"]),
        ("heads: 2", "encoding: ramps", ["variants.a.options", "'ramps'", "sinusoidal"]),
        ("heads: 2}", "heads: 2}, sweep: {heads: [1, 3]}", ["variants.a.sweep", "heads: 3"]),
        ("replicates: 4", "tune: {rate: [1, 2]}", ["studies.s.tune", "'rate'"]),
        ("  b: {", "  b-2: {", ["variants.b-2", "not a name that DVC can use"]),
        ("  b: {", "  constant: {", ["variants.constant", "baseline"]),
        ("    replicates", "\treplicates", ["line 4"]),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, expected):
    with pytest.raises(UserError) as refusal:
        plan_of(tmp_path, PARAMS.replace(old, new))
    assert [part for part in expected if part not in str(refusal.value)] == [], refusal.value


def test_spelling_does_not_change_the_plan(tmp_path):
    plan = plan_of(tmp_path, PARAMS)
    assert plan["s"].train[0].parts[0].trials[0].training.lr == 0.001
    respelt = "# a comment\n" + PARAMS.replace("1e-3", "0.001").replace("50", "5e1")
    assert plan_of(tmp_path, respelt.replace("\n", "\r\n").encode("utf-8-sig")) == plan


def test_a_setting_touches_only_the_variants_that_heed_it(tmp_path):
    before, after = (plan_of(tmp_path, PARAMS.replace("1e-3", rate))["s"].train for rate in ("0.1", "0.2"))
    assert [one == other for one, other in zip(before, after, strict=True)] == [False, True]


def test_a_studys_search_is_shared_and_all_variants_hold_out_the_same_rows(tmp_path):
    text = PARAMS.replace("replicates: 4", "tune: {lr: [0.1, 0.2]}").replace("2}}", "2}, tune: {width: [4, 8]}}")
    searched, linear = (stage.parts[0] for stage in plan_of(tmp_path, text)["s"].train)
    tried = [(trial.training.lr, trial.options["width"]) for trial in searched.trials]
    assert tried == [(0.1, 4), (0.1, 8), (0.2, 4), (0.2, 8)]
    assert [trial.hold_out for trial in (searched.trials[0], *linear.trials)] == [0.2, 0.2]


def keys_of(block, prefix=""):
    for key, value in block.items():
        yield prefix + key
        yield from keys_of(value, f"{prefix}{key}.") if isinstance(value, dict) else ()


SCALARS = st.one_of(st.booleans(), st.integers(), st.floats(), st.text("ab_:. $", max_size=4), st.just([None]))
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "lr"]), inner)
)
OPTIONAL = ["studies.s.tune", "studies.s.metrics", "variants.a.sweep", "variants.a.prepare", "variants.a.like"]


@given(st.sampled_from([*keys_of(YAML(typ="safe").load(PARAMS)), *OPTIONAL]), st.none() | VALUES)
def test_any_edit_gives_a_plan_that_survives_its_file_or_a_clear_error(tmp_path_factory, key, value):
    project = Project(tmp_path_factory.mktemp("params"))
    (project / "params.yaml").write_text(PARAMS)
    project.set(key, value)
    with suppress(UserError), chdir(project.path):
        for spec in make_plan(read_params())["s"].stages:
            assert type(spec).model_validate_json(spec.encode()).encode() == spec.encode()


def test_a_units_code_is_what_it_uses_and_no_more(tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data", ignore=shutil.ignore_patterns("generated"))
    plan = plan_of(tmp_path, (ROOT / "params.yaml").read_bytes())
    specs = {stage.name: stage.parts[0] for study in plan.values() for stage in study.train}

    def users(file):
        return {name for name, spec in specs.items() if file in spec.code.package}

    assert users("studies/last_digit/sigmoid_layer.py") == {name for name in specs if name[:5] == "digit"} - {
        "digit_best"
    }
    assert {name for name, spec in specs.items() if "keras" in spec.code.versions} == {"roots_lstm", "mixed_lstm"}
    assert users("studies/roots/seq2seq_lstm.py") == {"roots_lstm", "mixed_lstm"}
    assert users("models/polynomials.py") == {"roots_best", "roots_solver", "mixed_best", "mixed_solver"}
    assert users("studies/waves/task.py") == set()
    assert not users("compiler/program.py") & {"positional_linear", "roots_solver"}
    assert users("stats/racing.py") == {name for name in specs if name.startswith("tuned_")}
    unraced = [stage for study in plan.values() for stage in study.train if not stage.parts[0].race]
    folders = {file.partition("/")[0] for stage in unraced for file in stage.code.package}
    assert not folders & {"stats", "report", "tracking", "cli"}
    assert not {"dvc", "mlflow", "matplotlib"} & {name for spec in specs.values() for name in spec.code.versions}


@pytest.mark.parametrize(
    "level", ["&a{0} [*a{1}, *a{1}, *a{1}]", "&a{0} {{<<: [*a{1}, *a{1}, *a{1}]}}", "&a{0} [*a{0}]"]
)
def test_aliases_that_expand_without_bound_are_refused(tmp_path, level):
    levels = ", ".join(["&a0 {x: 1}", *(level.format(n, n - 1) for n in range(1, 40))])
    with pytest.raises(UserError, match=r"aliases in params\.yaml expand"):
        plan_of(tmp_path, f"studies: [{levels}]".encode())
