# From the `procedural` weights to the `default` ones. The model card lists the data.
start: procedural
seed: 1
renders: 1400
renders_with_photographs: 2000
stages:
  - name: matching
    steps: 15000
    tasks: [matches]
    losses: {stereo: 1, flow: 1, descriptor: 1}
    learning_rate: 0.0025
    final_rate: 0.4
    real_share: 0.5
