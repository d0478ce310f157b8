cmake_minimum_required(VERSION 3.18...3.30)
project(tomrt LANGUAGES CXX)

option(TOMRT_PYTHON "Build the Python modules; if off, build the kernel's stand-alone test" ON)
option(TOMRT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Only explicit multiply-adds are fused, so a row rounds alike on every code path.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-trapping-math)
if(TOMRT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
add_library(engine STATIC
  kernels/csrc/dispatch.cpp kernels/csrc/engine.cpp kernels/csrc/pool.cpp kernels/csrc/tables.cpp
  kernels/csrc/walks.cpp)
target_include_directories(engine PUBLIC kernels/csrc)
target_link_libraries(engine PUBLIC Threads::Threads)

# One kernel body, compiled once per instruction set and chosen at run time.
function(add_instruction_set name)
  string(TOUPPER ${name} upper)
  add_library(kernel_${name} OBJECT kernels/csrc/kernel.cpp)
  target_compile_options(kernel_${name} PRIVATE ${ARGN})
  target_compile_definitions(kernel_${name} PRIVATE TOMRT_${upper} TOMRT_KERNELS=${name}_kernels)
  target_sources(engine PRIVATE $<TARGET_OBJECTS:kernel_${name}>)
endfunction()

add_instruction_set(plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()

if(TOMRT_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_native NO_EXTRAS kernels/csrc/module.cpp
    kernels/csrc/array_passes.cpp kernels/csrc/history_module.cpp kernels/csrc/plan_arrays.cpp
    kernels/csrc/training_module.cpp kernels/csrc/training_step.cpp)
  target_link_libraries(_native PRIVATE engine)
  pybind11_add_module(_readers NO_EXTRAS tomrt/cells/csrc/records.cpp tomrt/cells/csrc/tables.cpp)
  target_link_libraries(_readers PRIVATE engine)
  install(TARGETS _native DESTINATION tomrt/kernels)
  install(TARGETS _readers DESTINATION tomrt)
else()
  add_executable(kernel_test tests/kernels/kernel_test.cpp)
  target_link_libraries(kernel_test PRIVATE engine)
endif()
