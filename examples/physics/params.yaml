studies:
  physics:
    question: Does a physics-informed network solve Poisson's equation better with sine than with tanh?
    replicates: 64
    metrics:
      relative_error: {higher_is_better: false, scale: ratio}
      val_residual: {higher_is_better: false, scale: ratio}
    # Each activation takes the rate that satisfies the equation best. That choice never sees the solution.
    tune: {lr: [0.003, 0.01, 0.03]}
    compare: {metric: relative_error, tune_metric: val_residual, reference: tanh, margin: 0.05}

variants:
  tanh: {study: physics, run: "poisson.py:train", options: {activation: tanh, steps: 4000}}
  sine: {study: physics, like: tanh, options: {activation: sine}}
