add_executable(fma_peak EXCLUDE_FROM_ALL fma_peak.cc)
target_include_directories(fma_peak PRIVATE .)
target_link_libraries(fma_peak PRIVATE hwy::hwy Threads::Threads)
target_compile_definitions(fma_peak PRIVATE
                           $<TARGET_PROPERTY:faltung_settings,INTERFACE_COMPILE_DEFINITIONS>)

foreach(program IN ITEMS conv_choices micro_kernels)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.cc)
  target_link_libraries(${program} PRIVATE faltung_objects)
endforeach()
