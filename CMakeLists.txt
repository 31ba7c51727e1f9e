# For add_subdirectory and FetchContent. The Makefile builds the programs and the tests.
cmake_minimum_required(VERSION 3.14)
project(infer LANGUAGES NONE)

set(infer_header_folder "${CMAKE_CURRENT_SOURCE_DIR}")
include(packaging/infer-config.cmake)
