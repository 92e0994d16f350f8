include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" ATTNJIT_HAS_STATIC_LIBSTDCXX)

# attnjit_guest(TARGET) is for a binary that shares its process with others' C++ libraries: the
# runtime in a host, or the worker with a compiler. It brings its own libstdc++, so that theirs can
# be older or newer.
function(attnjit_guest target)
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  if(ATTNJIT_HAS_STATIC_LIBSTDCXX AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endfunction()
