# A user's project, which knows only the installed sumfact.
cmake_minimum_required(VERSION 3.18)
project(user C CXX)

find_package(sumfact 99 QUIET)
if(sumfact_FOUND)
  message(FATAL_ERROR "sumfact ${sumfact_VERSION} passed for version 99")
endif()
find_package(sumfact 0.1 REQUIRED)

add_executable(poisson poisson.c)
target_compile_definitions(poisson PRIVATE LINKED SIDE=4)
target_link_libraries(poisson sumfact::sumfact m)
