execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/faltung/*.h)
add_custom_command(
  OUTPUT docstrings.inc
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docstrings.py docstrings.inc ${headers}
  DEPENDS docstrings.py ${headers})
set(header ${PROJECT_SOURCE_DIR}/include/faltung/elementwise.h)
add_custom_command(
  OUTPUT elementwise.inc
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/elementwise.py elementwise.inc ${header}
  DEPENDS elementwise.py ${header})

# The build folder holds a package that can be imported as it is.
set(package ${CMAKE_CURRENT_BINARY_DIR}/faltung)
file(MAKE_DIRECTORY ${package})
set(source_package ${CMAKE_CURRENT_SOURCE_DIR}/faltung)
file(GLOB_RECURSE modules RELATIVE ${source_package} CONFIGURE_DEPENDS faltung/*.py
     faltung/py.typed faltung/METADATA)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${source_package}/${module} ${package}/${module} SYMBOLIC)
  if(SKBUILD)
    install(FILES faltung/${module} DESTINATION ./${folder})
  endif()
endforeach()
# torch.compile finds its backends through these, which pip writes for an installed package.
set(info ${package}-${PROJECT_VERSION}.dist-info)
file(WRITE ${info}/METADATA "Metadata-Version: 2.1\nName: faltung\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${info}/entry_points.txt "[torch_dynamo_backends]\nfaltung = faltung.torch:backend\n")

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN faltung ${sources}
                    docstrings.inc elementwise.inc)
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE faltung fmt::fmt)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                       INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
faltung_build_small(_core)
faltung_limit_exports(_core)
# A RUNPATH, unlike an RPATH, hides the interpreter's own. Under conda that would load the system's
# C++ runtime, which is too old for a PyTorch that is imported later.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
# Our warnings are not nanobind's to answer.
foreach(library IN ITEMS nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

nanobind_add_stub(stubs MODULE faltung._core OUTPUT ${package}/_core.pyi
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.pattern
                  DEPENDS _core)
foreach(name IN ITEMS nn optim)
  nanobind_add_stub(${name}_stubs MODULE faltung.${name} OUTPUT ${package}/${name}.pyi
                    PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _core)
endforeach()

# A wheel's install prefix is the package's own folder.
if(SKBUILD)
  install(TARGETS _core DESTINATION .)
  install(FILES ${package}/_core.pyi ${package}/nn.pyi ${package}/optim.pyi DESTINATION .)
endif()
