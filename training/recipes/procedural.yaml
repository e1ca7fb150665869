# From nothing to the `procedural` weights. No outside data is involved.
renders: 1400
stages:
  - name: matching
    steps: 6500
    tasks: [matches]
    losses: {stereo: 1, flow: 1}
    learning_rate: 0.003
  - name: objects
    steps: 2500
    tasks: [objects]
    losses: {mask: 1, object_flow: 0.2}
    learning_rate: 0.003
