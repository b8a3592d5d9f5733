studies:
  copying:
    question: Which positional encoding still copies at lengths that it never trained on?
    data:
      task: "copying.py:delayed_copy"
      vocabulary: 8
      classes: 8
      length: 12
      train_rows: 2000
      test_rows: 200
      tests:
        length_24: {length: 24}
        length_48: {length: 48}
        length_96: {length: 96}
    replicates: 8
    training: {optimizer: adam, lr: 0.01, schedule: cosine, warmup: 0.1, batch_size: 32, steps: 600}
    compare: {metric: length_48_accuracy, reference: sinusoidal, margin: 0.02}

variants:
  sinusoidal:
    study: copying
    model: transformer
    options: {width: 32, heads: 4, feedforward: 32, layers: 2, dropout: 0.0, causal: true, head: [], encoding: sinusoidal}
  rotary: {study: copying, like: sinusoidal, options: {encoding: "copying.py:Rotary"}}
  alibi: {study: copying, like: sinusoidal, options: {encoding: "copying.py:Alibi"}}
