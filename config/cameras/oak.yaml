# Luxonis OAK, with depthai_ros_driver 2.
# In the driver, set `stereo.i_publish_synced_rect_pair: true`. The rectified pair then comes, with equal
# stamps, on the image_raw topics. Leave `left.i_publish_topic` and `right.i_publish_topic` off: they
# would put unrectified images on the same topics.
/**:
  ros__parameters:
    camera_prefix: /oak
    left_image: left/image_raw
    right_image: right/image_raw
    left_info: left/camera_info
    right_info: right/camera_info
