# Stereolabs ZED, with zed-ros2-wrapper 5.1 or later.
# In the wrapper, set `video.publish_left_right: true`, which is off by default.
# Set `depth.depth_mode: 'NONE'` unless you use its own depth or positioning, since that takes GPU time.
/**:
  ros__parameters:
    camera_prefix: /zed/zed_node
    left_image: left/color/rect/image
    right_image: right/color/rect/image
    left_info: left/color/rect/camera_info
    right_info: right/color/rect/camera_info
