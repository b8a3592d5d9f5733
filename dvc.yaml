# Studies and variants are set in params.yaml. `plan` turns them into one file for each later stage,
# with hashes of the code that it uses, so that a change reruns only what it affects.
# Outputs persist so that DVC never deletes them: each stage replaces only the files that nofluke wrote.
stages:
  plan:
    cmd: nofluke stage plan
    params:
    - params.yaml:
    deps:
    - requirements.txt
    - src
    - data/teacher_240.csv
    outs:
    - plan: {cache: false, persist: true}

    meta:
      project: 4f0a8e3b-e585-49d1-9d3a-a49a42ff6c83
  data:
    foreach: ${studies}
    do:
      cmd: nofluke stage data ${key}
      deps:
      - plan/data/${key}.json
      outs:
      - data/generated/${key}: {persist: true}

  train:
    foreach: ${variants}
    do:
      cmd: nofluke stage train ${key}
      deps:
      - plan/train/${key}.json
      - data/generated/${item.study}
      outs:
      - runs/${item.study}/${key}: {persist: true}

  evaluate:
    foreach: ${studies}
    do:
      cmd: nofluke stage evaluate ${key}
      deps:
      - plan/evaluate/${key}.json
      - data/generated/${key}
      - runs/${key}
      metrics:
      - metrics/${key}: {cache: false, persist: true}
      outs:
      - results/${key}/study.json: {cache: false, persist: true}
      - results/${key}/scores.csv: {cache: false, persist: true}
      - results/${key}/verdicts.csv: {cache: false, persist: true}
      - results/${key}/curves.csv: {cache: false, persist: true}

  report:
    foreach: ${studies}
    do:
      cmd: nofluke stage report ${key}
      deps:
      - plan/report/${key}.json
      - results/${key}/study.json
      - results/${key}/scores.csv
      - results/${key}/curves.csv
      - runs/${key}
      plots:
      - results/${key}/plots: {cache: false, persist: true}
      outs:
      - results/${key}/report.md: {cache: false, persist: true}
      - reports/${key}: {persist: true}

  track:
    foreach: ${studies}
    do:
      cmd: nofluke stage track ${key}
      deps:
      - plan/track/${key}.json
      - results/${key}/study.json
      - reports/${key}
      outs:
      - mlflow_store/synced/${key}: {cache: false, persist: true}
