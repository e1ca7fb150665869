# From nothing to the `procedural` weights, on renders alone. The model card lists their textures and meshes.
renders: 1400
crowded_renders: 700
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
  - name: crowds
    steps: 6300
    tasks: [matches]
    losses: {stereo: 1.5, flow: 1, descriptor: 0.5}
    negatives: interleaved
    learning_rate: 0.002
    final_rate: 1
    crowded: true
    veiled_share: 0.1
    outline_weight: 1.5
    save_every: 100
  - name: variety
    steps: 3000
    tasks: [matches]
    losses: {stereo: 1.5, flow: 1, descriptor: 0.5, too_near: 0.5}
    learning_rate: 0.0018
    final_rate: 1
    varied_renders: 800
    veiled_share: 0.08
    harsh_share: 0.08
    outline_weight: 1.5
  - name: walks
    steps: 4200
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, flow: 1, descriptor: 0.5, too_near: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.0015
    final_rate: 0.1
    batch: 2
    crop: [512, 256]
    varied_renders: 2000
    rendered_clips: true
    veiled_share: 0.12
    harsh_share: 0.06
    outline_weight: 1.5
  - name: motion
    steps: 3000
    tasks: [objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.002
    varied_renders: 2000
  - name: spread
    steps: 2640
    tasks: [matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, matches, clips]
    losses: {stereo: 1.5, spread: 1, flow: 1, descriptor: 0.5, too_near: 0.5, cycle: 0.3, flow_smoothness: 2, feature: 0.5, census: 10, boundary: 0.3}
    learning_rate: 0.001
    batch: 2
    crop: [512, 256]
    varied_renders: 1000
    rendered_clips: true
    veiled_share: 0.12
    harsh_share: 0.06
    outline_weight: 1.5
  - name: masks
    steps: 800
    tasks: [objects, objects, objects, objects, objects, objects, objects, motion]
    losses: {mask: 1, object_flow: 0.2, box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    learning_rate: 0.001
    varied_renders: 1000
