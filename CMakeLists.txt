cmake_minimum_required(VERSION 3.25)
project(preamp VERSION 0.1.0 LANGUAGES CXX)
include(GNUInstallDirs)

option(PREAMP_PYTHON "Build the Python bindings" OFF)
option(PREAMP_DEVELOP "Build the C++ tests and benchmark, with warnings as errors" OFF)
option(PREAMP_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction would make quantized bits depend on the instruction set.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers)
if(PREAMP_DEVELOP)
  add_compile_options(-Werror)
endif()
if(PREAMP_SANITIZE)
  # At -O1, instrumenting the CPU stages takes three times as long.
  add_compile_options(-Og -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
include_directories(. include)

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} kernels/*.h kernels/*.cu numerics/*.h
     include/preamp/enums.h)
add_custom_command(
  OUTPUT embedded_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DSOURCES=${device_sources}" -DOUTPUT=embedded_sources.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake
  DEPENDS ${device_sources} cmake/embed_sources.cmake
  VERBATIM)

file(GLOB host_sources CONFIGURE_DEPENDS src/*.cpp src/plan/*.cpp src/rotation/*.cpp src/cuda/*.cpp src/cudnn/*.cpp
     src/helpers/*.cpp src/cpu/backend.cpp src/cpu/bands.cpp src/cpu/reference.cpp src/cpu/scales.cpp)
add_library(preamp STATIC ${host_sources} embedded_sources.cpp)
add_library(preamp::preamp ALIAS preamp)
# Instrumenting the same headers for every file would double the time of that build.
set_target_properties(preamp PROPERTIES UNITY_BUILD ${PREAMP_SANITIZE} UNITY_BUILD_BATCH_SIZE 24)
target_include_directories(preamp PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(preamp PUBLIC cxx_std_20)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(preamp PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

function(add_instruction_set name)
  add_library(preamp_${name} OBJECT src/cpu/forward.cpp src/cpu/backward.cpp)
  target_compile_definitions(preamp_${name} PRIVATE PREAMP_ISA=${name})
  # GCC interleaves a loop's independent vectors only if it schedules before it allocates registers.
  target_compile_options(preamp_${name} PRIVATE ${ARGN} $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns -fsched-pressure>)
  target_sources(preamp PRIVATE $<TARGET_OBJECTS:preamp_${name}>)
endfunction()
add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_instruction_set(avx2 -mavx2 -mf16c -mtune=haswell)
  # GCC 12's AVX-512 headers trip this warning themselves.
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mtune=icelake-server
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
endif()

# The stages, for other kernels.
add_library(preamp_device INTERFACE)
add_library(preamp::device ALIAS preamp_device)
set_target_properties(preamp_device PROPERTIES EXPORT_NAME device)
target_include_directories(
  preamp_device INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include>"
                          "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR};${CMAKE_INSTALL_INCLUDEDIR}/preamp/device>")
target_compile_options(preamp_device INTERFACE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--fmad=false>)

include(cmake/install_package.cmake)

if(PREAMP_PYTHON)
  find_package(tvm_ffi CONFIG REQUIRED)
  add_library(preamp_bindings MODULE bindings/module.cpp bindings/scales.cpp bindings/bound.cpp)
  target_link_libraries(preamp_bindings PRIVATE preamp tvm_ffi::header tvm_ffi::shared)
  install(TARGETS preamp_bindings DESTINATION preamp COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(PREAMP_DEVELOP)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(benchmarks/cpp)
endif()
