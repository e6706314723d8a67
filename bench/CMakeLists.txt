add_executable(fma_peak EXCLUDE_FROM_ALL fma_peak.cc)
target_include_directories(fma_peak PRIVATE .)
target_link_libraries(fma_peak PRIVATE hwy::hwy Threads::Threads)
target_compile_definitions(fma_peak PRIVATE
                           $<TARGET_PROPERTY:faltung_settings,INTERFACE_COMPILE_DEFINITIONS>)
