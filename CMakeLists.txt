cmake_minimum_required(VERSION 3.20...3.31)
project(pyplan LANGUAGES CXX)

option(PYPLAN_WERROR "Treat warnings as errors" OFF)
option(PYPLAN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

if(MSVC)
  add_compile_options(/W4 /fp:strict)
else()
  # No fused multiply-add: it would round differently from the Python twins.
  add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow)
  if(PYPLAN_WERROR)
    add_compile_options(-Werror)
  endif()
  if(PYPLAN_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
    add_compile_options(-O1 -g1 ${sanitizers} -fno-sanitize-recover=all)
    add_link_options(${sanitizers})
    # An index past a row stays inside its array, where only the span itself can notice it.
    add_compile_definitions(_GLIBCXX_ASSERTIONS)
  endif()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/cpp/pyplan/*.cpp)
add_library(algorithms OBJECT ${sources})
target_include_directories(algorithms PUBLIC src/cpp)
set_target_properties(algorithms PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# The bindings only check and call, but pybind11 makes them most of the compile time: one unit, lightly optimised.
file(GLOB bindings CONFIGURE_DEPENDS src/cpp/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${bindings})
target_link_libraries(_core PRIVATE algorithms)
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
if(NOT MSVC)
  target_compile_options(_core PRIVATE -O1)
endif()

install(TARGETS _core DESTINATION pyplan/kernels)
