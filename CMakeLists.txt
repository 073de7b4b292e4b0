cmake_minimum_required(VERSION 3.20)
project(instseg_ros)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

# The ros-* wheels export include folders of the machine they were built on,
# which CMake rejects. With a system ROS all exist and this changes nothing.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "__rosidl_generator_py$")
foreach(target IN LISTS imported)
  get_target_property(dirs ${target} INTERFACE_INCLUDE_DIRECTORIES)
  if(dirs)
    foreach(dir IN LISTS dirs)
      if(IS_ABSOLUTE "${dir}" AND NOT EXISTS "${dir}")
        list(REMOVE_ITEM dirs "${dir}")
      endif()
    endforeach()
    set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${dirs})
  endif()
endforeach()

file(GLOB interfaces RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

file(GLOB executables CONFIGURE_DEPENDS scripts/instseg*)

# rosidl has already registered the Python package of this name, so add our
# modules to its folder. setup.py turns this off and installs them itself.
option(INSTSEG_INSTALL_PYTHON "Install our own Python modules and their data" ON)
if(INSTSEG_INSTALL_PYTHON)
  # Ours replaces the empty __init__.py that rosidl has just written and will install.
  configure_file(${PROJECT_NAME}/__init__.py rosidl_generator_py/${PROJECT_NAME}/__init__.py COPYONLY)
  file(GLOB_RECURSE modules RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS ${PROJECT_NAME}/*.py)
  # msg/ and srv/ are left in the source tree by `pip install -e .`
  list(FILTER modules EXCLUDE REGEX "^${PROJECT_NAME}/(msg/|srv/|__init__[.]py$)")
  foreach(module IN LISTS modules)
    get_filename_component(folder "${module}" DIRECTORY)
    install(FILES "${module}" DESTINATION "${PYTHON_INSTALL_DIR}/${folder}")
  endforeach()
  # The Python API finds these beside its modules, with or without ROS.
  install(DIRECTORY ${PROJECT_NAME}/assets config DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
  install(DIRECTORY msg/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}/definitions")
  foreach(package trainer plugins)
    install(DIRECTORY ${package}/ DESTINATION "${PYTHON_INSTALL_DIR}/instseg_${package}"
      PATTERN "__pycache__" EXCLUDE)
  endforeach()
  install(PROGRAMS ${executables} DESTINATION bin)
endif()

install(PROGRAMS ${executables} DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY launch config examples DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
