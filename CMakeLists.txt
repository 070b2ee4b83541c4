cmake_minimum_required(VERSION 3.19)
project(jaxvq LANGUAGES CXX)

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util; print(*importlib.util.find_spec('jaxlib').submodule_search_locations)"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# One library per instruction set, so that no wide instruction can leak into shared inline code.
function(add_kernel name)
  add_library(${name} MODULE jaxvq/_core/ops/cpu/handlers.cc)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden SUFFIX .so)
  target_include_directories(${name} SYSTEM PRIVATE ${JAXLIB}/include)
  target_compile_options(
    ${name} PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi ${ARGN})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION jaxvq/_core/ops/cpu)
endfunction()

add_kernel(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernel(avx2 -mavx2 -mfma -mpopcnt)
  add_kernel(avx512 -mavx512f -mavx512bw -mfma -mpopcnt)
endif()
