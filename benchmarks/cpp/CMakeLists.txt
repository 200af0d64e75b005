add_executable(preamp_benchmark main.cpp)
target_link_libraries(preamp_benchmark PRIVATE preamp)
