cmake_minimum_required(VERSION 3.16)

set(CMAKE_ASC_ARCHITECTURES dav-2201 CACHE STRING "dav-2201 for the 910B, dav-3510 for the 950")
set(CMAKE_ASC_RUN_MODE npu CACHE STRING "npu, or sim for CANN's simulator")
find_package(ASC REQUIRED)
project(longtail_samples LANGUAGES ASC CXX)

foreach(SAMPLE hash graphsage)
    add_executable(${SAMPLE} ${SAMPLE}.asc)
    target_compile_options(${SAMPLE} PRIVATE
        $<$<COMPILE_LANGUAGE:ASC>:--npu-arch=${CMAKE_ASC_ARCHITECTURES}>)
    target_link_libraries(${SAMPLE} PRIVATE m)
endforeach()
