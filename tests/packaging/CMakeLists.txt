# A consumer of the installed library, for install_test.sh.
cmake_minimum_required(VERSION 4.4)
project(score LANGUAGES CXX)

find_package(patchcraft 0.1 REQUIRED)
add_executable(score score.cc)
target_link_libraries(score PRIVATE patchcraft::patchcraft)
