include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" ATTNJIT_HAS_STATIC_LIBSTDCXX)
if(NOT ATTNJIT_HAS_STATIC_LIBSTDCXX)
  unset(ATTNJIT_HAS_STATIC_LIBSTDCXX CACHE)
  message(FATAL_ERROR "attnjit needs the compiler's libstdc++.a, so that it can load a ROCm that "
    "is newer than the system. On Fedora or RHEL, run\n  dnf install libstdc++-static")
endif()

# attnjit_guest(TARGET) is for a binary that shares its process with others' C++ libraries: the
# runtime in a host, or a program with a compiler. It brings its own libstdc++, so that theirs can
# be older or newer.
function(attnjit_guest target)
  target_link_options(${target} PRIVATE
    LINKER:--as-needed LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  # conda's libstdc++.a has 10 MB of debug information.
  if(NOT " ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES " -g")
    target_link_options(${target} PRIVATE $<$<CONFIG:Release>:LINKER:--strip-debug>)
  endif()
endfunction()
