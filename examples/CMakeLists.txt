add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE faltung::faltung)
