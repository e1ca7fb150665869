# Adapts the weights to a new rig from its own unlabelled video.
# Renders stay in the mix, since they alone teach outlines, glass and sky. The object head follows the other networks,
# and learns from the video too where that has boxes.
start: default
held_back: 0.1
stages:
  - name: video
    steps: 2400
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, spread: 1, flow: 1, descriptor: 0.5, too_near: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0006
    batch: 3
    crop: [512, 256]
    real_share: 0.35
    varied_renders: 400
    veiled_share: 0.15
    harsh_share: 0.04
    outline_weight: 1.5
    self_labels: true
    drop_hollows: true
  - name: objects
    steps: 1200
    tasks: [objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.0005
    real_share: 0.35
    varied_renders: 400
