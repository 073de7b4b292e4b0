<?xml version="1.0"?>
<package format="3">
  <name>instseg_ros</name>
  <version>0.2.0</version>
  <description>Real-time instance segmentation and tracking: YolactEdge on TensorRT, OpenVINO or PyTorch.</description>
  <maintainer email="maintainers@instseg-ros.invalid">instseg_ros developers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>ament_cmake_python</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>builtin_interfaces</depend>
  <depend>geometry_msgs</depend>
  <depend>sensor_msgs</depend>
  <depend>std_msgs</depend>
  <!-- PyTorch and the engines come from pip: see requirements.txt. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <!-- colcon follows this line and never runs setup.py. -->
    <build_type>ament_cmake</build_type>
  </export>
</package>
