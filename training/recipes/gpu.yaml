# Carries `procedural` on for eight times as many examples as it has seen, on a GPU with 16 cores beside it.
start: procedural
seed: 2
stages:
  - name: matching
    steps: 28000
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, spread: 1, flow: 1, descriptor: 0.5, too_near: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0025
    batch: 24
    crop: [512, 256]
    varied_renders: 4000
    opening_renders: 300
    rendered_clips: true
    veiled_share: 0.12
    harsh_share: 0.06
    outline_weight: 1.5
    save_every: 2000
  - name: objects
    steps: 5000
    tasks: [objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.002
    batch: 16
    varied_renders: 4000
    save_every: 1000
