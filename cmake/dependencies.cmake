# Finds what the library, the command and the Python package need. One error lists all that is
# missing. Each optional module looks for its own dependencies.
set(missing)

macro(need_package debian_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing ${debian_package})
  endif()
endmacro()

macro(need_header debian_package variable header)
  find_path(${variable} ${header})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  else()
    list(APPEND missing ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
need_package(libfmt-dev fmt)
need_package(libhwy-dev hwy)
need_header(libdlpack-dev DLPACK dlpack/dlpack.h)
need_header(librandom123-dev RANDOM123 Random123/philox.h)

if(NOT FALTUNG_KERNEL_TESTS_ONLY)
  need_package(libcli11-dev CLI11)
  need_package(libjpeg62-turbo-dev JPEG)
  need_package(libpng-dev PNG)
  need_package(nlohmann-json3-dev nlohmann_json)
  need_package(zlib1g-dev ZLIB)
  need_header(libprotozero-dev PROTOZERO protozero/pbf_reader.hpp)
endif()
if(FALTUNG_PYTHON)
  need_package(python3-dev Python 3.10 COMPONENTS Interpreter Development.Module)
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Faltung needs libraries that were not found. On Debian:\n"
                      "  sudo apt-get install ${missing}\n")
endif()
