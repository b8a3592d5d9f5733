# The images are scikit-learn's `load_digits`. That is a part of Alpaydin and Kaynak's Optical Recognition of
# Handwritten Digits (1998), from the UCI Machine Learning Repository, under CC BY 4.0.
studies:
  lottery:
    question: With a sixteenth of the weights left, does a lottery ticket beat random pruning?
    replicates: 64
    compare: {metric: accuracy, reference: random_pruning, rivals: [ticket], margin: 0.01}

variants:
  ticket: {study: lottery, run: "lottery.py:train", options: {pruning: magnitude, rounds: 4, steps: 1000}}
  random_pruning: {study: lottery, like: ticket, options: {pruning: random}}
  reinitialised: {study: lottery, like: ticket, options: {reinitialise: true}}
  unpruned: {study: lottery, like: ticket, options: {rounds: 0}}
