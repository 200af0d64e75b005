# Defines preamp::preamp, the library, and preamp::device, the stages for your own kernels.
include(CMakeFindDependencyMacro)
find_dependency(OpenMP COMPONENTS CXX)
include(${CMAKE_CURRENT_LIST_DIR}/preamp-targets.cmake)
