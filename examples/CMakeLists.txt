add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE faltung::faltung)

add_executable(fashion_mnist fashion_mnist.cc)
target_link_libraries(fashion_mnist PRIVATE faltung::faltung ZLIB::ZLIB)
