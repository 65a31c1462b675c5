# The tests of the C ABI and of the libCEED plugin. CMAKE_PREFIX_PATH names the libCEED to test in.
cmake_minimum_required(VERSION 3.18)
project(sumfact_c_tests C CXX)
enable_testing()

get_filename_component(root ../.. ABSOLUTE)
find_library(SUMFACT_LIBRARY sumfact HINTS ${root}/target/release REQUIRED)
find_program(SUMFACT_TOOL sumfact HINTS ${root}/target/release REQUIRED)
find_library(CEED_LIBRARY ceed REQUIRED)
find_path(CEED_INCLUDE ceed.h REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 11)
add_compile_options(-Wall -Wextra -pedantic -Werror)
include_directories(${root}/include)
include_directories(SYSTEM ${CEED_INCLUDE})
link_libraries(m ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(abi abi.c)
add_executable(ceed ceed.c)
add_executable(header header.cpp)
add_executable(dlopen ${root}/examples/dlopen.c)
add_executable(ceed_volume ${root}/examples/ceed_volume.c)
target_link_libraries(ceed ${CEED_LIBRARY})
target_link_libraries(ceed_volume ${CEED_LIBRARY})
target_link_libraries(header ${SUMFACT_LIBRARY})

add_test(NAME header_as_cxx COMMAND header)
add_test(NAME only_sumfact_is_exported COMMAND ${CMAKE_NM} -D --defined-only --format=just-symbols ${SUMFACT_LIBRARY})
set_tests_properties(only_sumfact_is_exported PROPERTIES PASS_REGULAR_EXPRESSION "^(sumfact_[a-z_0-9]+\n)+$")

# The programs that every backend runs, in an environment given after the names.
function(add_backend_tests label backend resource)
  add_test(NAME ${label}.abi COMMAND abi ${SUMFACT_LIBRARY} ${backend})
  add_test(NAME ${label}.dlopen_example COMMAND dlopen ${SUMFACT_LIBRARY} ${backend})
  add_test(NAME ${label}.ceed_registered COMMAND ceed ${SUMFACT_LIBRARY} ${resource})
  add_test(NAME ${label}.ceed_preloaded COMMAND ceed_volume ${resource})
  set_tests_properties(${label}.abi ${label}.dlopen_example ${label}.ceed_registered ${label}.ceed_preloaded
    PROPERTIES ENVIRONMENT "SUMFACT_CACHE_DIR=${PROJECT_BINARY_DIR}/cache;${ARGN}")
  # The loader splits LD_PRELOAD at spaces, which the library's path may have.
  get_filename_component(folder ${SUMFACT_LIBRARY} DIRECTORY)
  set_tests_properties(${label}.ceed_preloaded PROPERTIES WORKING_DIRECTORY ${folder})
  set_property(TEST ${label}.ceed_preloaded APPEND PROPERTY ENVIRONMENT LD_PRELOAD=./libsumfact.so)
endfunction()

add_backend_tests(cpu cpu /cpu/self/sumfact)
if(HIP_STAND_IN)
  add_backend_tests(hip_stand_in hip /gpu/hip/sumfact ${HIP_STAND_IN})
endif()

add_test(NAME cpu.log_names_the_path COMMAND dlopen ${SUMFACT_LIBRARY} cpu)
set_tests_properties(cpu.log_names_the_path PROPERTIES ENVIRONMENT SUMFACT_LOG=debug
  PASS_REGULAR_EXPRESSION "grad element-major, 1000 elements: [a-z0-9]+ tiles of [0-9]+ elements, 4 even-odd")

execute_process(COMMAND ${SUMFACT_TOOL} info OUTPUT_VARIABLE info)
foreach(gpu cuda hip)
  if(info MATCHES "${gpu}: available")
    add_backend_tests(${gpu} ${gpu} /gpu/${gpu}/sumfact)
  else()
    add_test(NAME ${gpu}.needs_a_real_gpu COMMAND ${CMAKE_COMMAND} -E echo skipped)
    set_tests_properties(${gpu}.needs_a_real_gpu PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
    add_test(NAME ${gpu}.missing_is_an_error COMMAND dlopen ${SUMFACT_LIBRARY} ${gpu})
    set_tests_properties(${gpu}.missing_is_an_error PROPERTIES PASS_REGULAR_EXPRESSION "^error 14: ${gpu}: ")
  endif()
endforeach()
