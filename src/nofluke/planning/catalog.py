"""The built-in tasks and models, by import path so that each is loaded and hashed only where it is used."""

TASKS = {
    "teacher": "nofluke.tasks.teacher:Teacher",
    "teacher_published": "nofluke.tasks.teacher:PublishedTeacher",
    "last_digit": "nofluke.tasks.last_digit:LastDigit",
    "waves": "nofluke.tasks.waves:Waves",
    "roots": "nofluke.tasks.roots:Roots",
    "table": "nofluke.tasks.table:TableTask",
}

MODELS = {
    "transformer": "nofluke.models.transformer:Transformer",
    "mlp": "nofluke.models.mlp:MLP",
    "linear": "nofluke.models.linear:LinearModel",
    "trees": "nofluke.models.trees:Trees",
    "gaussian_process": "nofluke.models.gaussian_process:GaussianProcess",
    "sigmoid_layer": "nofluke.models.sigmoid_layer:SigmoidLayer",
    "attention_forecaster": "nofluke.models.attention_forecaster:AttentionForecaster",
    "seq2seq_lstm": "nofluke.models.seq2seq_lstm:Seq2SeqLSTM",
    "companion_matrix": "nofluke.models.companion_matrix:CompanionMatrix",
}

# What stands in for a task or a model that is named by its own import path.
OWN_TASK = "nofluke.tasks.function:FunctionTask"
OWN_MODELS = {
    "network": "nofluke.models.own_network:OwnNetwork",
    "estimator": "nofluke.models.own_estimator:OwnEstimator",
    "fit_predict": "nofluke.models.own_function:OwnFunction",
}
