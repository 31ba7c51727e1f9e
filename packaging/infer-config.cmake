# Defines infer::infer: the header, and what its implementation links to. CMakeLists.txt shares this file.
if(TARGET infer::infer)
    return()
endif()
if(NOT infer_header_folder)
    get_filename_component(infer_header_folder "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
endif()

add_library(infer::infer INTERFACE IMPORTED GLOBAL)
target_include_directories(infer::infer INTERFACE "${infer_header_folder}")
if(UNIX)
    target_link_libraries(infer::infer INTERFACE m -pthread ${CMAKE_DL_LIBS})
endif()

find_path(INFER_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include Include)
if(INFER_VULKAN_HEADERS)
    target_include_directories(infer::infer INTERFACE "${INFER_VULKAN_HEADERS}")
endif()
