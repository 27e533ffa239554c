# cmake -S path/to/this/folder -B build && cmake --build build, with the Python that has tensorscript on the path.
cmake_minimum_required(VERSION 3.18)
project(molecular_dynamics C CXX)
include(CheckLanguage)
check_language(Fortran)
find_package(Python 3.11 REQUIRED)

set(library ${CMAKE_CURRENT_BINARY_DIR}/libpotential.so)
add_custom_command(
    OUTPUT ${library} libpotential.h
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/potential.py
    DEPENDS potential.py
)
add_custom_target(export DEPENDS ${library})

add_library(potential SHARED IMPORTED)
set_target_properties(potential PROPERTIES IMPORTED_LOCATION ${library})
target_include_directories(potential INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(potential export)

add_executable(dynamics main.c)
target_link_libraries(dynamics potential m)

add_executable(relax relax.cpp)
target_compile_features(relax PRIVATE cxx_std_11)
target_link_libraries(relax potential)

if(CMAKE_Fortran_COMPILER)
    enable_language(Fortran)
    add_executable(forces forces.f90)
    target_link_libraries(forces potential)
endif()
