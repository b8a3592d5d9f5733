studies:
  cartpole:
    question: After 480 episodes, does a policy gradient balance the pole for longer with a baseline?
    replicates: 64
    metrics:
      reward: {higher_is_better: true}
    compare: {metric: reward, reference: no_baseline, baselines: [untrained], margin: 5}

variants:
  no_baseline: {study: cartpole, run: "cartpole.py:train", options: {baseline: false, steps: 30}}
  with_baseline: {study: cartpole, like: no_baseline, options: {baseline: true}}
  untrained: {study: cartpole, like: no_baseline, options: {steps: 0}}
