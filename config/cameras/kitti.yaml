# A KITTI raw drive as kitti2bag writes it. Its image_raw topics hold the rectified images of a `sync` drive.
# A bag from `flowwalk convert` has the default topics, and needs no preset.
/**:
  ros__parameters:
    camera_prefix: /kitti
    left_image: camera_color_left/image_raw
    right_image: camera_color_right/image_raw
    left_info: camera_color_left/camera_info
    right_info: camera_color_right/camera_info
