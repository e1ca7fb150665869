# Adapts the weights to a new rig from its own unlabelled video: about 15 minutes on one core.
# Renders stay in the mix, since they alone teach outlines, glass and sky.
start: default
crowded_renders: 300
held_back: 0.1
stages:
  - name: adapt
    steps: 3000
    tasks: [matches, matches, matches, clips]
    losses: {stereo: 1, flow: 1, descriptor: 1, photometric: 1, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0006
    real_share: 0.5
    crowded: true
    outline_weight: 1.5
    drop_hollows: true
