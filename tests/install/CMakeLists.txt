# A user's project, which knows only the installed sumfact.
cmake_minimum_required(VERSION 3.19)
project(user C CXX)

foreach(version 99 0.0.1...0.0.5)
  find_package(sumfact ${version} QUIET)
  if(sumfact_FOUND)
    message(FATAL_ERROR "sumfact ${sumfact_VERSION} passed for version ${version}")
  endif()
endforeach()
find_package(sumfact 0.1 REQUIRED)

add_executable(poisson poisson.c)
target_compile_definitions(poisson PRIVATE LINKED SIDE=4)
target_link_libraries(poisson sumfact::sumfact m)
