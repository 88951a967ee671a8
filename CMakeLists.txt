cmake_minimum_required(VERSION 3.20...3.31)
project(pyplan LANGUAGES CXX)

option(PYPLAN_WERROR "Treat warnings as errors" OFF)
option(PYPLAN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/cpp/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_include_directories(_core PRIVATE src/cpp)

if(MSVC)
  target_compile_options(_core PRIVATE /W4 /fp:strict)
else()
  # No fused multiply-add: it would round differently from the Python twins.
  target_compile_options(_core PRIVATE -ffp-contract=off -Wall -Wextra -Wshadow)
  # The bindings only check and call, and are most of the compile time.
  file(GLOB bindings CONFIGURE_DEPENDS src/cpp/bindings/*.cpp)
  set_source_files_properties(${bindings} PROPERTIES COMPILE_OPTIONS -O1)
  if(PYPLAN_WERROR)
    target_compile_options(_core PRIVATE -Werror)
  endif()
  if(PYPLAN_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
    target_compile_options(_core PRIVATE -O1 -g1 ${sanitizers} -fno-sanitize-recover=all)
    target_link_options(_core PRIVATE ${sanitizers})
    # An index past a row stays inside its array, where only the span itself can notice it.
    target_compile_definitions(_core PRIVATE _GLIBCXX_ASSERTIONS)
  endif()
endif()

install(TARGETS _core DESTINATION pyplan/kernels)
