"""Messages to arrays and results to messages, for live and offline use. Nothing here imports ROS."""
