studies:
  grokking:
    question: Does weight decay make a network that has memorised modular addition go on to generalise?
    data: {task: "modular.py:addition", modulus: 23, vocabulary: 23, classes: 23, test_share: 0.3}
    replicates: 64
    training: {optimizer: adamw, lr: 0.01, betas: [0.9, 0.98], batch_size: 512, steps: 4000, eval_every: 50}
    metrics:
      steps_to_memorise: {steps_until: {train_accuracy: 0.99}}
      steps_to_generalise: {steps_until: {accuracy: 0.95}}
    compare: {metric: steps_to_generalise, reference: no_decay, margin: 0.05}

variants:
  no_decay: {study: grokking, model: "modular.py:Adder"}
  decay: {study: grokking, like: no_decay, training: {weight_decay: 1.0}}
