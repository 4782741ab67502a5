cmake_minimum_required(VERSION 3.18)
project(lamella LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR
    "Lamella needs a C++17 compiler to build its kernels, and none was found. Install one, or name "
    "it in the variable CXX:\n"
    "  Debian, Ubuntu:     apt install g++\n"
    "  Fedora, AlmaLinux:  dnf install gcc-c++\n"
    "  conda:              conda install -c conda-forge cxx-compiler\n"
    "  macOS:              xcode-select --install")
endif()
enable_language(CXX)

option(LAMELLA_EMULATE_AVX512 "Also build the AVX-512 tiling in plain C++, to test it anywhere" OFF)
set(LAMELLA_ISAS "" CACHE STRING "Build only these instruction sets, such as avx2,portable")
set(LAMELLA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(OPTIMIZE -O2 -ftree-vectorize)
if(LAMELLA_SANITIZE)
  set(OPTIMIZE -O1)
  add_compile_options(-fsanitize=${LAMELLA_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${LAMELLA_SANITIZE})
endif()

# The threads and the runner are built without Python's headers.
file(GLOB RUNTIME_SOURCES CONFIGURE_DEPENDS csrc/runtime/*.cpp)
add_library(runner STATIC ${RUNTIME_SOURCES})
set_target_properties(runner PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(runner PUBLIC csrc)
target_link_libraries(runner PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

nanobind_add_module(runtime NOMINSIZE NOSTRIP csrc/python/bindings.cpp)
target_link_libraries(runtime PRIVATE runner)
install(TARGETS runtime LIBRARY DESTINATION lamella/backends/cpu)

# Each instruction set gets a library of its own. In a shared one, the linker could pick the
# AVX-512 copy of an inline function for all of them.
file(GLOB_RECURSE KERNEL_SOURCES CONFIGURE_DEPENDS csrc/kernels/*.cpp)
function(add_kernels isa)
  if(LAMELLA_ISAS AND NOT ",${LAMELLA_ISAS}," MATCHES ",${isa},")
    return()
  endif()
  set(target kernels-${isa})
  add_library(${target} MODULE ${KERNEL_SOURCES})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(${target} PRIVATE csrc)
  target_precompile_headers(${target} PRIVATE csrc/runtime/kernel.h csrc/kernels/vec.h)
  # Fused multiply-adds are spelt out, so that an expression gives the same bits in every kernel.
  target_compile_options(${target} PRIVATE
    ${OPTIMIZE} -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi ${ARGN})
  install(TARGETS ${target} LIBRARY DESTINATION lamella/backends/cpu)
endfunction()

# A model that is saved as C++ takes its kernels from these. An editable install reads the checkout.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY csrc/embedded csrc/kernels DESTINATION lamella/formats/cpp/csrc)
  install(FILES csrc/runtime/kernel.h csrc/runtime/settings.h
    DESTINATION lamella/formats/cpp/csrc/runtime)
endif()

# A Mac builds for either processor, whichever it has itself.
set(PROCESSOR "${CMAKE_SYSTEM_PROCESSOR}")
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(PROCESSOR "${CMAKE_OSX_ARCHITECTURES}")
endif()

add_kernels(portable -DLAMELLA_PORTABLE)
if(PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -DLAMELLA_AVX2 -mavx2 -mfma -mtune=skylake)
  add_kernels(avx512 -DLAMELLA_AVX512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mtune=skylake-avx512)
elseif(PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_kernels(neon -DLAMELLA_NEON)
endif()
if(LAMELLA_EMULATE_AVX512)
  add_kernels(avx512-emulated -DLAMELLA_AVX512_EMULATED -O1)
endif()
