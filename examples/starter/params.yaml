# Is your model in model.py better than a small MLP, or than a straight line? Edit, then `nofluke run`.
studies:
  starter:
    question: Does a residual connection help on a random teacher network?
    data: {task: teacher, features: 6, train_rows: 200, test_rows: 2000}
    replicates: 64
    seed: 0
    training: {loss: mse, optimizer: adam, lr: 0.003, batch_size: 20, epochs: 100}
    compare: {metric: mse, reference: plain, margin: 0.05}

variants:
  plain: {study: starter, model: mlp, options: {hidden: [16, 16], activation: tanh}, required: true}
  residual: {study: starter, model: "model.py:Residual", options: {width: 16}}
  line: {study: starter, model: linear}
