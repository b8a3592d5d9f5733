studies:
  line:
    data: {task: table, file: shop.csv, target: price, kind: regression}
    replicates: 3
    training: {epochs: 20, lr: 0.03}
    claims: {learns: {variant: net, beats: constant}}
variants:
  net: {study: line, model: mlp, options: {hidden: [4]}}
  attending: {study: line, model: transformer, options: {max_tokens: 2}, tune: {lr: [0.01, 0.03]}}
