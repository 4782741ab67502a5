cmake_minimum_required(VERSION 3.16)
project(deploy CXX)

set(TAGGER_ARCH native CACHE STRING "The -march of the oldest CPU that is to run the model")

# The model is a library of its own, so that its flags do not reach your code.
add_library(tagger SHARED tagger.cpp)
target_include_directories(tagger PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(tagger PUBLIC cxx_std_17)
target_compile_options(tagger PRIVATE -O2 -march=${TAGGER_ARCH} -fno-fast-math)

add_executable(one_event one_event.cpp)
target_link_libraries(one_event PRIVATE tagger)

find_package(ROOT QUIET COMPONENTS ROOTDataFrame)
if(ROOT_FOUND)
  add_executable(score_events score_events.cpp)
  target_link_libraries(score_events PRIVATE tagger ROOT::ROOTDataFrame)
else()
  message(STATUS "ROOT was not found, so score_events is left out")
endif()
