# CPU only. For a GPU, add `[tensorrt]` to the pip line and run with --gpus all.
FROM ros:jazzy-ros-base
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /ws
COPY package.xml src/flowwalk_ros/
RUN apt-get update && rosdep update && rosdep install --from-paths src --ignore-src -y && rm -rf /var/lib/apt/lists/*
COPY . src/flowwalk_ros
RUN python3 -m venv --system-site-packages venv && touch venv/COLCON_IGNORE \
    && venv/bin/pip install --no-cache-dir ./src/flowwalk_ros 'numpy<2' \
    && source /opt/ros/jazzy/setup.bash && venv/bin/python -m colcon build \
    && source install/setup.bash && venv/bin/flowwalk build-engines --backend cpu
# Run with --network host --ipc host, so that DDS reaches the camera through shared memory.
ENTRYPOINT ["/bin/bash", "-c", "source venv/bin/activate && source install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "flowwalk_ros", "perception.launch.py"]
