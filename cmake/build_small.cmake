# For code that builds graphs, prints kernels or calls drivers, where little time is spent.
function(faltung_build_small target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Os>)
  # These passes take a fifth of GCC's time here, and leave the code no smaller. A build that is
  # kept has them on, because clang-tidy reads its commands and does not know the flags.
  if(FALTUNG_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(
      ${target} PRIVATE -fno-expensive-optimizations -fno-gcse -fno-ipa-icf -fno-ipa-modref
      -fno-rerun-cse-after-loop -fno-schedule-insns2 -fno-tree-pre -fno-tree-vrp)
  endif()
endfunction()
