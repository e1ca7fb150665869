# From the `procedural` weights to the `default` ones. The model card lists the data.
start: procedural
seed: 1
renders: 1400
renders_with_photographs: 2000
crowded_renders: 2400
stages:
  - name: matching
    steps: 15000
    tasks: [matches]
    losses: {stereo: 1, flow: 1, descriptor: 1}
    learning_rate: 0.0025
    final_rate: 0.4
    real_share: 0.5
  - name: video
    steps: 7200
    tasks: [matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1, flow: 1, descriptor: 1, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0012
    batch: 3
    crop: [512, 256]
    real_share: 0.4
    drop_hollows: true
  - name: objects
    steps: 2000
    tasks: [objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.0015
    crop: [640, 256]
  - name: outlines
    steps: 14000
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, flow: 1, descriptor: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0016
    batch: 3
    crop: [512, 256]
    real_share: 0.35
    crowded: true
    outline_weight: 1.5
    drop_hollows: true
  - name: crowds
    steps: 5400
    tasks: [objects, objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.002
    crop: [640, 256]
    crowded: true
  - name: fog
    steps: 4400
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, flow: 1, descriptor: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0007
    batch: 3
    crop: [512, 256]
    real_share: 0.35
    veiled_share: 0.25
    crowded: true
    outline_weight: 1.5
    drop_hollows: true
