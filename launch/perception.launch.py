"""Starts the scene-flow and tracking nodes in one process. `--show-args` lists the arguments."""

from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from flowwalk_ros.nodes.launch_plan import ARGUMENTS, CANNOT_START, plan


def _stop_if_hopeless(event: Any, _: Any) -> Any:
    return Shutdown(reason="a node cannot start with these settings") if event.returncode == CANNOT_START else None


def _actions(context: Any) -> list[Any]:
    arguments = {name: context.launch_configurations[name] for name in ARGUMENTS}
    chosen = plan(arguments, Path(get_package_share_directory("flowwalk_ros"), "config"), context.environment)
    actions = [
        ExecuteProcess(cmd=command, output="screen", additional_env=chosen.environment) for command in chosen.commands
    ]
    for process in chosen.nodes:
        restart = (
            {"respawn": True, "respawn_delay": 1.0, "on_exit": _stop_if_hopeless}
            if process.package == "flowwalk_ros"
            else {}
        )
        # No `name`: it would give that name to both nodes in the process.
        node = Node(
            **vars(process),
            namespace=arguments["namespace"] or None,
            output="screen",
            additional_env=chosen.environment,
            **restart,
        )
        actions.append(node)
    return actions


def generate_launch_description() -> Any:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=_actions)])
