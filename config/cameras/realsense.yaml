# Intel RealSense D400, with realsense-ros. Start the driver with `enable_infra1:=true enable_infra2:=true`.
# Turn the projector off: `ros2 param set /camera/camera depth_module.emitter_enabled 0`.
# Its dots travel with the camera and not with the scene, so they spoil flow, odometry and velocity.
/**:
  ros__parameters:
    camera_prefix: /camera/camera
    left_image: infra1/image_rect_raw
    right_image: infra2/image_rect_raw
    left_info: infra1/camera_info
    right_info: infra2/camera_info
