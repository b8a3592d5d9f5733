# digits.npz holds scikit-learn's `load_digits`, scaled to lie from 0 to 1. That is a part of Alpaydin and Kaynak's
# Optical Recognition of Handwritten Digits (1998), from the UCI Machine Learning Repository, under CC BY 4.0.
studies:
  digits:
    question: Which of batch norm, dropout and shifted images help a small CNN?
    data: {task: arrays, file: digits.npz, inputs: x, targets: y, classes: 10}
    replicates: 64
    training: {optimizer: adam, lr: 0.01, schedule: cosine, batch_size: 32, epochs: 40}
    compare: {metric: log_loss, margin: 0.05}

variants:
  cnn:
    study: digits
    model: "cnn.py:network"
    sweep:
      batch_norm: [false, true]
      dropout: [0.0, 0.25]
      augment: [null, "cnn.py:shift"]
