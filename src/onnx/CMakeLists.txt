find_package(Protobuf REQUIRED)
find_file(ONNX_SCHEMA onnx/onnx.proto REQUIRED)

# The schema gets a package of its own, so that its classes cannot clash with another copy of ONNX
# in the process. It asks for the lite runtime, which keeps no global registry of schemas.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(READ ${ONNX_SCHEMA} schema)
string(REPLACE "package onnx;" "package faltung.onnx.proto;" schema "${schema}")
file(CONFIGURE OUTPUT ${generated}/faltung_onnx.proto CONTENT "${schema}" @ONLY)
add_custom_command(OUTPUT ${generated}/faltung_onnx.pb.cc ${generated}/faltung_onnx.pb.h
                   COMMAND protobuf::protoc --cpp_out=lite:. faltung_onnx.proto
                   DEPENDS ${generated}/faltung_onnx.proto WORKING_DIRECTORY ${generated})
add_library(faltung_onnx_schema STATIC ${generated}/faltung_onnx.pb.cc)
target_include_directories(faltung_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(faltung_onnx_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(faltung_onnx_schema PRIVATE -w -Os)
file(REAL_PATH ${Protobuf_LITE_LIBRARY} runtime)
string(REGEX MATCH "\\.so\\.[0-9]+" abi ${runtime})
set_source_files_properties(read.cc TARGET_DIRECTORY faltung_objects
                            PROPERTIES COMPILE_DEFINITIONS FALTUNG_PROTOBUF_ABI="${abi}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(faltung_objects PRIVATE ${sources})
target_link_libraries(faltung_objects PRIVATE faltung_onnx_schema)
