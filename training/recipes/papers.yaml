# The three papers' losses alone: from random weights, on real video, without renders or labels of flow.
# SGBM's checked disparities are Cao's weak stereo term, and give Schuster's loss its true matches.
stages:
  - name: matching
    steps: 4000
    tasks: [matches, clips, clips]
    losses: {photometric: 3, depth_smoothness: 0.1, stereo: 1, stereo_descriptor: 0.5, cycle: 0.5, flow_smoothness: 1, feature: 0.5, census: 5, coarse_census: 10}
    negatives: interleaved
    learning_rate: 0.002
    final_rate: 0.7
    crop: [384, 128]
    real_share: 1
    shrink: 2.8
    longest_cycle: 2
    unmasked: 0.6
  - name: walks
    steps: 12000
    tasks: [matches, clips, clips]
    losses: {photometric: 3, depth_smoothness: 0.1, stereo: 1, spread: 1, stereo_descriptor: 0.5, cycle: 0.5, flow_smoothness: 1, feature: 0.5, census: 10, coarse_census: 10, boundary: 0.3}
    negatives: interleaved
    learning_rate: 0.0014
    crop: [448, 192]
    real_share: 1
    shrink: 1.4
    longest_cycle: 3
  - name: motion
    steps: 600
    tasks: [motion]
    losses: {box_photometric: 0.5, frame_photometric: 1, geometric: 0.05, motion_smoothness: 0.5}
    real_share: 1
