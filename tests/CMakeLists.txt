find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc support/*.cc)
if(FALTUNG_KERNEL_TESTS_ONLY)
  file(GLOB sources CONFIGURE_DEPENDS cpu/*_test.cc support/*.cc)
endif()
add_executable(faltung_tests ${sources})
target_include_directories(faltung_tests PRIVATE .)
target_link_libraries(faltung_tests PRIVATE faltung_objects GTest::gmock GTest::gtest_main)
faltung_share_headers(faltung_tests <gmock/gmock.h> <gtest/gtest.h>)
# The library does the tests' work, so optimising them only slows the build.
target_compile_options(faltung_tests PRIVATE -O0)
# Started through PATH, the program knows no folder of its own in which to look for modules.
set_target_properties(faltung_tests PROPERTIES BUILD_RPATH $ORIGIN)
add_test(NAME faltung_tests COMMAND faltung_tests --gtest_brief=1)

if(TARGET faltung_opencl)
  add_library(opencl_quirks MODULE gpu/quirks.cc)
  target_link_libraries(opencl_quirks PRIVATE ${CMAKE_DL_LIBS})
endif()

add_subdirectory(cuda)
