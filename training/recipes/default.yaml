# From the `procedural` weights to the `default` ones: `adapt`, for longer. The model card lists the data.
start: procedural
seed: 1
stages:
  - name: video
    steps: 3960
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, spread: 1, flow: 1, descriptor: 0.5, too_near: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.001
    batch: 3
    crop: [512, 256]
    real_share: 0.35
    varied_renders: 1000
    veiled_share: 0.15
    harsh_share: 0.04
    outline_weight: 1.5
    self_labels: true
    drop_hollows: true
  - name: objects
    steps: 1400
    tasks: [objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.0015
    real_share: 0.35
    varied_renders: 1000
