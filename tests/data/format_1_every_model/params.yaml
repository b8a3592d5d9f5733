studies:
  numbers:
    data: {task: teacher, features: 3, train_rows: 20, test_rows: 6}
    replicates: 2
    training: {epochs: 10, lr: 0.03, batch_size: 10}
  tokens:
    data: {task: "own.py:tokens", vocabulary: 4, classes: 4, train_rows: 12, test_rows: 4}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
  vectors:
    data: {task: "own.py:vectors", classes: 2, train_rows: 12, test_rows: 6}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
  digits:
    data: {task: last_digit, length: 3, train_rows: 20, test_rows: 10}
    replicates: 2
    training: {epochs: 10, lr: 0.2}
  waves:
    data: {task: waves, points: 12, test_curves: 1, rollouts: [6]}
    replicates: 2
    training: {epochs: 5, lr: 0.03}
  long_waves:
    data: {task: waves, points: 12, history: 4, window: 2, channels: 2, test_curves: 1, rollouts: []}
    replicates: 2
    training: {epochs: 5, lr: 0.03}
  roots:
    data: {task: roots, min_degree: 2, max_degree: 3, train_rows: 16, test_rows: 6}
    replicates: 2
    training: {loss: mae, optimizer: keras_adam, epochs: 5, lr: 0.03}
  shop:
    data: {task: table, file: shop.csv, target: price, kind: regression}
    replicates: 2
    training: {epochs: 10, lr: 0.03}
variants:
  ramp: {study: numbers, model: transformer, options: {encoding: ramp, layers: 1, head: [3], embedding_scale: 0.5}}
  sinusoidal: {study: numbers, like: ramp, options: {encoding: sinusoidal, layers: 2}}
  row_indexed: {study: numbers, like: ramp, options: {encoding: row_indexed}}
  learned: {study: numbers, like: ramp, options: {encoding: learned}}
  periodic: {study: numbers, like: ramp, options: {embedding: periodic, encoding: none}}
  repeated: {study: numbers, like: ramp, options: {embedding: none, block: attention}}
  pooled: {study: numbers, like: ramp, options: {max_tokens: 2}}
  least_squares: {study: numbers, model: mlp, options: {hidden: [2]}, training: {optimizer: levenberg_marquardt, steps: 3, precision: float64}}
  tuned: {study: numbers, model: mlp, options: {hidden: [3], dropout: 0.1}, tune: {lr: [0.001, 0.05]}}
  swept: {study: numbers, like: tuned, sweep: {data.train_rows: [10, 20]}}
  process: {study: numbers, model: gaussian_process}
  stacked: {study: numbers, model: "own.py:stacked", training: {group: 1, compile: false}}
  normalised: {study: numbers, model: "own.py:normalised"}
  nearest: {study: numbers, model: "own.py:fit_predict"}
  ridge: {study: numbers, model: "sklearn.linear_model:Ridge"}
  causal: {study: tokens, model: transformer, options: {layers: 1, head: [], causal: true, encoding: learned}}
  relative: {study: tokens, like: causal, options: {width: 8, causal: false, encoding: "own.py:Relative"}}
  one_hot: {study: tokens, model: mlp, options: {hidden: [2], activation: gelu}}
  averaged: {study: vectors, model: transformer, options: {layers: 1, head: [3]}}
  in_keras: {study: vectors, model: "own.py:in_keras"}
  raw: {study: digits, model: sigmoid_layer, options: {encoding: raw}}
  scaled: {study: digits, model: sigmoid_layer, options: {encoding: scaled}}
  categorical: {study: digits, model: sigmoid_layer, options: {encoding: categorical}}
  skew: {study: waves, model: attention_forecaster, options: {width: 3}}
  arbitrary: {study: waves, like: skew, options: {attention: arbitrary}}
  softmax: {study: waves, like: skew, options: {attention: softmax}}
  identity: {study: waves, like: skew, options: {attention: identity}}
  long_skew: {study: long_waves, like: skew}
  lstm: {study: roots, model: seq2seq_lstm, options: {units: 3}}
  solver: {study: roots, model: companion_matrix}
  line: {study: shop, model: linear}
  trees: {study: shop, model: trees, options: {max_iter: 5, min_samples_leaf: 4}}
  stopped: {study: shop, model: mlp, options: {hidden: [3]}, training: {patience: 2}, prepare: {inputs: whiten}}
