# Every parameter at its default. Copy this file, and pass it as params_file:= or --params-file.
/**:
  ros__parameters:
    # What runs the networks; auto takes TensorRT where it works. (auto, tensorrt, cpu)
    backend: "auto"
    # auto is fast on a CPU and accurate on a GPU. (auto, fast, accurate)
    quality: "auto"
    # default (also if empty), procedural, or a folder written by `flowwalk export`.
    models: ""
    # Metres between the cameras; 0 takes it from the calibration. (0.0 to 5.0)
    baseline: 0.0
    # The images are unrectified: rectify them with K, D and R.
    rectify: false
    # An image that is black where the view is to be ignored, such as the bonnet.
    mask_image: ""
    # Seconds by which the stamps of a left and a right image may differ. (0.0 to 0.1)
    pair_tolerance: 0.008
    # Width of the detector's input, if boxes are in its pixels and not the image's. (0 to 8192)
    detector_width: 0
    # Height of the detector's input, likewise. (0 to 8192)
    detector_height: 0
    # How the image was fitted to that input: centred, padded at the right and bottom, or stretched.
    # (letterbox, corner, stretch)
    detector_fit: "letterbox"
    # Boxes with a lower score are ignored. (0.0 to 1.0)
    min_score: 0.3
    # The most objects measured in a frame; the nearest are kept. (1 to 512)
    max_objects: 64
    # Depth that is less likely than this to be right is unknown. (0.0 to 1.0)
    min_confidence: 0.65
    # Metres per second below which nothing is called moving. (0.0 to 10.0)
    min_speed: 0.5
    # Learn and remove small errors of disparity from the parallax of the still world.
    self_calibrate: true
    # Report things that move but have no box, as class unknown.
    find_movers: true
    # Seconds for which a track outlasts its last box. (0.0 to 10.0)
    track_lifetime: 1.5
    # Seconds between frames beyond which everything starts afresh. (0.01 to 10.0)
    max_gap: 1.5
    # auto follows the publishers of each input. (auto, reliable, best_effort)
    input_reliability: "auto"
    # Seconds for which a frame may wait for its boxes. Late ones are used anyway. (0.0 to 5.0)
    detection_wait: 0.0
    # The TF frame in which objects are given; empty means the left camera's.
    target_frame: ""
    # The TF frame whose motion `visual_odometry` gives; empty means the camera's, z up.
    base_frame: ""
    # The fixed frame of `visual_odometry`.
    odometry_frame: "visual_odom"
    # Also send that motion to TF. It needs `base_frame`.
    publish_odometry_tf: false
    # The most JPEG previews a second. (0.1 to 120.0)
    preview_rate: 5.0
    # For `detector_node`: an ONNX file; empty means the one from `flowwalk get-detector`.
    detector_model: ""

    # The input topics. They are left out so that a camera preset can set them.
    # camera_prefix: ""
    # left_image: "left/image_rect"
    # right_image: "right/image_rect"
    # left_info: "left/camera_info"
    # right_info: "right/camera_info"
    # detections: "detections"
    # odometry: "odometry"
