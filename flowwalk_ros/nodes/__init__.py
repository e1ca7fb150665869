"""The rclpy nodes. This is the only package that imports ROS."""
