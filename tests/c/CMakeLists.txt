# The tests of the C ABI and of the libCEED plugin. CMAKE_PREFIX_PATH names the libCEED to test in.
cmake_minimum_required(VERSION 3.18)
project(sumfact_c_tests C)
enable_testing()

get_filename_component(root ../.. ABSOLUTE)
find_library(SUMFACT_LIBRARY sumfact HINTS ${root}/target/release REQUIRED)
find_program(SUMFACT_TOOL sumfact HINTS ${root}/target/release REQUIRED)
find_library(CEED_LIBRARY ceed REQUIRED)
find_path(CEED_INCLUDE ceed.h REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -pedantic -Werror -Wno-unused-function)
include_directories(${root}/include)
include_directories(SYSTEM ${CEED_INCLUDE})
link_libraries(m ${CMAKE_DL_LIBS} Threads::Threads)

set(abi_programs abi abi_operators abi_elements abi_algebra abi_fft abi_projection abi_model abi_reopen)
set(ceed_programs ceed ceed_bases ceed_operators ceed_assembly ceed_reuse ceed_hosts)
foreach(program abi_pins ${abi_programs} ${ceed_programs})
  add_executable(${program} ${program}.c)
endforeach()
foreach(example dlopen poisson ceed_volume)
  add_executable(${example} ${root}/examples/${example}.c)
endforeach()
target_compile_definitions(poisson PRIVATE SIDE=3)
add_executable(ceed_renumbered ceed_operators.c ceed_renumbered.c)
set_target_properties(ceed_renumbered ceed_reuse PROPERTIES ENABLE_EXPORTS ON)
foreach(program ${ceed_programs} ceed_renumbered ceed_volume)
  target_link_libraries(${program} ${CEED_LIBRARY})
endforeach()

add_test(NAME the_abi_is_version_1 COMMAND abi_pins ${SUMFACT_LIBRARY})
add_test(NAME only_sumfact_is_exported COMMAND ${CMAKE_NM} -D --defined-only --format=just-symbols ${SUMFACT_LIBRARY})
set_tests_properties(only_sumfact_is_exported PROPERTIES PASS_REGULAR_EXPRESSION "^(sumfact_[a-z_0-9]+\n)+$")

add_test(NAME no_mpi_is_needed COMMAND ${CMAKE_OBJDUMP} -p ${SUMFACT_LIBRARY})
set_tests_properties(no_mpi_is_needed PROPERTIES FAIL_REGULAR_EXPRESSION "NEEDED +libmpi")

# The programs that every backend runs, in an environment given after the names.
function(add_backend_tests label backend resource)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${label})
  foreach(program ${abi_programs} dlopen poisson)
    add_test(NAME ${label}.${program} COMMAND ${program} ${SUMFACT_LIBRARY} ${backend})
  endforeach()
  foreach(program ${ceed_programs})
    add_test(NAME ${label}.${program} COMMAND ${program} ${SUMFACT_LIBRARY} ${resource})
  endforeach()
  add_test(NAME ${label}.ceed_preloaded COMMAND ceed_volume ${resource})
  foreach(test ${abi_programs} ${ceed_programs} dlopen poisson ceed_preloaded)
    set_tests_properties(${label}.${test} PROPERTIES WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/${label}
      ENVIRONMENT "SUMFACT_CACHE_DIR=${PROJECT_BINARY_DIR}/cache;${ARGN}")
  endforeach()
  set_property(TEST ${label}.ceed_operators APPEND PROPERTY ENVIRONMENT SUMFACT_LOG=debug)
  set_tests_properties(${label}.ceed_operators PROPERTIES FAIL_REGULAR_EXPRESSION unfused)
  # The loader splits LD_PRELOAD at spaces, which the library's path may have.
  get_filename_component(folder ${SUMFACT_LIBRARY} DIRECTORY)
  set_tests_properties(${label}.ceed_preloaded PROPERTIES WORKING_DIRECTORY ${folder})
  set_property(TEST ${label}.ceed_preloaded APPEND PROPERTY ENVIRONMENT LD_PRELOAD=./libsumfact.so)
endfunction()

add_backend_tests(cpu cpu /cpu/self/sumfact)
add_test(NAME cpu.ceed_renumbered COMMAND ceed_renumbered ${SUMFACT_LIBRARY} /cpu/self/sumfact)
if(HIP_STAND_IN)
  add_backend_tests(hip_stand_in hip /gpu/hip/sumfact ${HIP_STAND_IN})
  # The stand-in has three devices, of which the first is a gfx90a and the second a gfx1100.
  add_test(NAME hip_stand_in.the_rank_picks_the_device COMMAND dlopen ${SUMFACT_LIBRARY} hip)
  add_test(NAME hip_stand_in.ceed_keeps_the_current_device COMMAND ceed ${SUMFACT_LIBRARY} /gpu/hip/sumfact)
  set_tests_properties(hip_stand_in.the_rank_picks_the_device hip_stand_in.ceed_keeps_the_current_device PROPERTIES
    ENVIRONMENT "${HIP_STAND_IN};SUMFACT_LOG=info;OMPI_COMM_WORLD_LOCAL_RANK=4" PASS_REGULAR_EXPRESSION "opened hip[^\n]*gfx1100")
  set_tests_properties(hip_stand_in.ceed_keeps_the_current_device PROPERTIES PASS_REGULAR_EXPRESSION "opened hip[^\n]*gfx90a")
endif()

option(WITH_VALGRIND "Run the random calls under valgrind too" ON)
if(WITH_VALGRIND)
  find_program(VALGRIND valgrind REQUIRED)
  add_test(NAME cpu.abi_model_under_valgrind COMMAND ${VALGRIND} --quiet --error-exitcode=1 --leak-check=full
    --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect
    $<TARGET_FILE:abi_model> ${SUMFACT_LIBRARY} cpu 30000 2)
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
