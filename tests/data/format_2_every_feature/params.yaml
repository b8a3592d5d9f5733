studies:
  sizes:
    data: {task: teacher, train_rows: 20, test_rows: 6}
    suite:
      narrow: {data: {features: 2}}
      wide: {data: {features: 4}}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
  numbers:
    data: {task: teacher, features: 3, train_rows: 20, test_rows: 6}
    replicates: 2
    training: {steps: 12, lr: 0.03, batch_size: 10}
    metrics: {steps_to_fit: {steps_until: {mse: 1.0}}}
    claims: {learns: {variant: curved, beats: constant}}
  points:
    data: {task: arrays, file: points.npz, test_inputs: test_x, test_targets: test_y, classes: 3}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
  tokens:
    data: {task: "own.py:tokens", vocabulary: 4, classes: 4, train_rows: 12, test_rows: 4}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
  shop:
    data: {task: table, file: shop.csv, target: price, kind: regression}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
variants:
  net: {study: sizes, model: mlp, options: {hidden: [3]}}
  line: {study: sizes, model: linear}
  curved: {study: numbers, model: mlp, options: {hidden: [3]}, training: {eval_every: 4}}
  tuned: {study: numbers, like: curved, tune: {lr: [0.001, 0.05]}}
  ablated: {study: numbers, like: curved, sweep: {activation: [relu, tanh], weight_decay: [0.0, 0.1]}}
  nearest: {study: numbers, model: "own.py:fit_predict"}
  normalised: {study: points, model: "own.py:normalised"}
  in_keras: {study: points, model: "own.py:in_keras"}
  logistic: {study: points, model: "sklearn.linear_model:LogisticRegression"}
  causal: {study: tokens, model: transformer, options: {layers: 1, head: [], causal: true, encoding: learned}}
  trees: {study: shop, model: trees, options: {max_iter: 3, min_samples_leaf: 4}}
  ensemble: {study: shop, model: table_mlp, options: {hidden: [3], members: 2, frequencies: 2}}
