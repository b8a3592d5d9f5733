"""The commands in dvc.yaml: plan, data, train, evaluate, report and track."""
