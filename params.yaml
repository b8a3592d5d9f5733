# A study is data plus a question; a variant is a model and its recipe in one study.
# Studies finish in this order, quickest first. docs/params.md lists every key.
studies:
  positional_published:
    question: On the post's 240 rows, does a ramp beat the sinusoidal positional encoding?
    data: {task: teacher_published, file: data/teacher_240.csv}
    replicates: 64
    seed: 0
    training: {loss: mse, optimizer: adam, lr: 0.001, batch_size: 10, epochs: 100}
    metrics:
      accuracy: {tolerance: 0.1}
    compare: {metric: mse, reference: published_ramp, margin: 0.05}
    claims:
      ramp_beats_posts_classic: {variant: published_ramp, beats: published_row_indexed}
      ramp_beats_sinusoidal: {variant: published_ramp, beats: published_sinusoidal}
      best_beats_the_post: {variant: published_best, beats: published_row_indexed, required: true}

  last_digit:
    question: Can one layer of sigmoids learn to name the last of ten digits?
    data: {task: last_digit, length: 10, train_rows: 1000, test_rows: 1000}
    replicates: 64
    seed: 0
    training: {lr: 0.2, epochs: 100}
    compare: {metric: accuracy, reference: digit_scaled, margin: 0.02}
    claims:
      raw_only_guesses: {variant: digit_raw, no_better_than: random_guess}
      scaled_beats_raw: {variant: digit_scaled, beats: digit_raw, required: true}
      categorical_beats_raw: {variant: digit_categorical, beats: digit_raw, required: true}

  positional:
    question: Over many teachers, does the positional encoding matter at all?
    data: {task: teacher, features: 6, train_rows: 200, test_rows: 2000}
    replicates: 64
    seed: 0
    training: {loss: mse, optimizer: adam, lr: 0.001, batch_size: 10, epochs: 100}
    metrics:
      accuracy: {tolerance: 0.1}
    compare: {metric: mse, reference: positional_ramp, margin: 0.05}
    claims:
      ramp_beats_posts_classic: {variant: positional_ramp, beats: positional_row_indexed}
      ramp_beats_sinusoidal: {variant: positional_ramp, beats: positional_sinusoidal}

  positional_tuned:
    question: Does the encoding matter once each has its own learning rate?
    data: {task: teacher, features: 6, train_rows: 250, test_rows: 2000}  # 50 are for validation
    replicates: 64
    seed: 0
    training: {loss: mse, optimizer: adam, batch_size: 10, epochs: 100}
    tune: {lr: [0.0003, 0.001, 0.003, 0.01]}
    compare: {metric: mse, reference: tuned_ramp, margin: 0.05}

  waves:
    question: Which weighting of volume-preserving attention continues a sine wave best?
    data: {task: waves, points: 1000, history: 3, test_curves: 16, rollouts: [40, 200, 400]}
    replicates: 64
    seed: 0
    training: {loss: relative, optimizer: adam, lr: 0.001, betas: [0.9, 0.99], eps: 3.0e-7, batch_size: 30, epochs: 1000}
    compare: {metric: relative_error, reference: waves_skew_2, margin: 0.05}
    claims:
      arbitrary_beats_skew: {variant: waves_arbitrary_2, beats: waves_skew_2}
      identity_learns_nothing: {variant: waves_identity_2, no_better_than: last_value}
      best_rolls_out_better: {variant: waves_best, beats: waves_skew_10, metric: rollout_400_rmse, required: true}

  roots:
    question: Can a network find the five real roots of a quintic?
    data: {task: roots, min_degree: 5, max_degree: 5, train_rows: 80000, test_rows: 20000}
    replicates: 8
    seed: 0
    training: {loss: mae, optimizer: keras_adam, lr: 0.001, eps: 1.0e-7, batch_size: 128, epochs: 5}
    compare: {metric: root_mae, reference: roots_lstm, margin: 0.05}
    claims:
      lstm_beats_guessing: {variant: roots_lstm, beats: random_guess, required: true}
      lstm_has_smaller_residuals: {variant: roots_lstm, beats: random_guess, metric: residual}

  roots_mixed:
    question: Can one network find the roots of polynomials of degree 5 to 15?
    data: {task: roots, min_degree: 5, max_degree: 15, train_rows: 82500, test_rows: 27500}
    replicates: 4
    seed: 0
    training: {loss: mae, optimizer: keras_adam, lr: 0.001, eps: 1.0e-7, batch_size: 12, epochs: 10}
    compare: {metric: root_mae, reference: mixed_lstm, margin: 0.05}
    claims:
      lstm_beats_guessing: {variant: mixed_lstm, beats: random_guess, required: true}
      lstm_has_smaller_residuals: {variant: mixed_lstm, beats: random_guess, metric: residual}

variants:
  published_none: {study: positional_published, model: transformer, options: {encoding: none}}
  published_ramp: {study: positional_published, model: transformer, options: {encoding: ramp}, required: true}
  published_sinusoidal: {study: positional_published, model: transformer, options: {encoding: sinusoidal}}
  published_row_indexed: {study: positional_published, model: transformer, options: {encoding: row_indexed}}
  published_best:
    study: positional_published
    model: mlp
    options: {hidden: [10], activation: tanh}
    training: {optimizer: levenberg_marquardt, steps: 100, weight_decay: 1.0e-5, precision: float64}
    required: true

  digit_raw: {study: last_digit, model: sigmoid_layer, options: {encoding: raw}}
  digit_scaled: {study: last_digit, model: sigmoid_layer, options: {encoding: scaled}}
  digit_categorical: {study: last_digit, model: sigmoid_layer, options: {encoding: categorical}}
  digit_best:
    study: last_digit
    model: mlp
    options: {hidden: []}
    training: {loss: cross_entropy, optimizer: adam, lr: 0.05, batch_size: 50, epochs: 20}
    required: true
  digit_rows: {study: last_digit, like: digit_categorical, sweep: {data.train_rows: [100, 300, 1000, 3000]}}
  digit_epochs: {study: last_digit, like: digit_categorical, sweep: {epochs: [3, 10, 30, 100, 300]}}
  digit_eta: {study: last_digit, like: digit_categorical, sweep: {lr: [0.01, 0.05, 0.2, 1.0]}}

  positional_none: {study: positional, model: transformer, options: {encoding: none}}
  positional_ramp: {study: positional, model: transformer, options: {encoding: ramp}, required: true}
  positional_sinusoidal: {study: positional, model: transformer, options: {encoding: sinusoidal}}
  positional_row_indexed: {study: positional, model: transformer, options: {encoding: row_indexed}}
  positional_learned: {study: positional, model: transformer, options: {encoding: learned}}
  positional_no_embedding: {study: positional, like: positional_ramp, options: {embedding: none}}
  positional_periodic: {study: positional, like: positional_ramp, options: {embedding: periodic}}
  positional_attention: {study: positional, like: positional_ramp, options: {block: attention, layers: 1}}
  positional_ramp_again: {study: positional, like: positional_ramp, init_seed: 1}  # an A/A check
  positional_mlp: {study: positional, model: mlp, options: {hidden: [24, 24], activation: tanh}}
  positional_linear: {study: positional, model: linear}
  positional_gp: {study: positional, model: gaussian_process}
  positional_best:
    study: positional
    model: mlp
    options: {hidden: [10], activation: tanh}
    training: {optimizer: levenberg_marquardt, steps: 100, weight_decay: 1.0e-5, precision: float64}

  tuned_none: {study: positional_tuned, model: transformer, options: {encoding: none}}
  tuned_ramp: {study: positional_tuned, model: transformer, options: {encoding: ramp}}
  tuned_sinusoidal: {study: positional_tuned, model: transformer, options: {encoding: sinusoidal}}
  tuned_learned: {study: positional_tuned, model: transformer, options: {encoding: learned}}

  waves_skew_2: {study: waves, model: attention_forecaster, options: {attention: skew, width: 2}}
  waves_arbitrary_2: {study: waves, model: attention_forecaster, options: {attention: arbitrary, width: 2}}
  waves_identity_2: {study: waves, model: attention_forecaster, options: {attention: identity, width: 2}}
  waves_skew_10: {study: waves, like: waves_skew_2, options: {width: 10}}
  waves_arbitrary_10: {study: waves, like: waves_arbitrary_2, options: {width: 10}}
  waves_identity_10: {study: waves, like: waves_identity_2, options: {width: 10}}
  waves_softmax_10: {study: waves, model: attention_forecaster, options: {attention: softmax, width: 10}}
  waves_best:
    study: waves
    like: waves_skew_10
    options: {init_scale: 0.15}
    training: {optimizer: levenberg_marquardt, steps: 40, horizons: [2, 2, 4, 16, 40, 120], input_noise: 0.003, precision: float64}
    required: true
  waves_autoregression: {study: waves, model: linear}

  roots_lstm: {study: roots, model: seq2seq_lstm, options: {units: 128}}
  roots_best:
    study: roots
    model: mlp
    options: {hidden: [160, 160, 160], activation: silu}
    prepare: {features: "nofluke.models.polynomials:sturm_recurrence", inputs: standard}
    training: {optimizer: adam, lr: 0.005, schedule: cosine, warmup: 0.05, batch_size: 256, epochs: 10}
    required: true
  roots_solver: {study: roots, model: companion_matrix}

  mixed_lstm: {study: roots_mixed, model: seq2seq_lstm, options: {units: 128}}
  mixed_best:
    study: roots_mixed
    model: mlp
    options: {hidden: [160, 160, 160, 160, 160], activation: silu}
    prepare: {features: "nofluke.models.polynomials:sturm_recurrence", inputs: standard}
    training: {optimizer: adam, lr: 0.01, schedule: cosine, warmup: 0.05, batch_size: 256, epochs: 40}
    required: true
  mixed_solver: {study: roots_mixed, model: companion_matrix}
