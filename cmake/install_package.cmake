# Installs the library, its headers and the device stages, for find_package(preamp).
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cpp)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/preamp)

install(TARGETS preamp preamp_device EXPORT preamp-targets)
install(DIRECTORY include/preamp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY kernels numerics DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/preamp/device FILES_MATCHING PATTERN "*.h"
        PATTERN reference EXCLUDE)
install(EXPORT preamp-targets NAMESPACE preamp:: DESTINATION ${package_folder})
write_basic_package_version_file(preamp-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/preamp-config.cmake ${PROJECT_BINARY_DIR}/preamp-config-version.cmake DESTINATION ${package_folder})
