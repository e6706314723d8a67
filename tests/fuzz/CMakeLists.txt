# libFuzzer targets. `make fuzz` builds them with Clang, in a folder of their own, and runs them.
target_compile_options(faltung_settings INTERFACE -O1 -g1 -march=native
                       -fsanitize=address,fuzzer-no-link)
target_compile_definitions(faltung_settings INTERFACE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
                           HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS)
get_target_property(sources faltung_fast SOURCES)
set_source_files_properties(${sources} TARGET_DIRECTORY faltung_fast PROPERTIES COMPILE_OPTIONS "")

foreach(name IN ITEMS onnx npy checkpoint)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE faltung_objects -fsanitize=address,fuzzer)
endforeach()
target_sources(fuzz_onnx PRIVATE protobuf_mutator.cc)
