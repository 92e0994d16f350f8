# Install script: lays out the wheel's attnjit/_native, with every library that it needs but libc.
#
#   bin/       PROGRAMS
#   lib/       LIBRARY, and its dependencies under private names, so that they neither replace nor
#              give way to another copy in the Python process
#   lib/cxx/   the C++ runtime, for the programs alone
set(root ${CMAKE_INSTALL_PREFIX})
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAMS} LIBRARIES ${LIBRARY}
  RESOLVED_DEPENDENCIES_VAR dependencies CONFLICTING_DEPENDENCIES_PREFIX conflicts
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|util|resolv|attnjit)\\.so")
foreach(name IN LISTS conflicts_FILENAMES)
  list(GET conflicts_${name} 0 first)
  list(APPEND dependencies ${first})
endforeach()

function(place source destination)
  cmake_path(GET destination PARENT_PATH folder)
  file(MAKE_DIRECTORY ${root}/${folder})
  file(COPY_FILE ${source} ${root}/${destination})
  file(CHMOD ${root}/${destination} PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  execute_process(COMMAND ${STRIP} --strip-unneeded ${root}/${destination}
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(edit file)
  execute_process(COMMAND ${PATCHELF} ${ARGN} ${root}/${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

place(${LIBRARY} lib/libattnjit.so)
set(libraries lib/libattnjit.so)
set(renames "")
foreach(path IN LISTS dependencies)
  cmake_path(GET path FILENAME name)
  if(name MATCHES "^lib(stdc\\+\\+|gcc_s)")
    place(${path} lib/cxx/${name})
  else()
    string(REGEX REPLACE "^lib" "libattnjit-" private ${name})
    place(${path} lib/${private})
    edit(lib/${private} --set-soname ${private})
    list(APPEND libraries lib/${private})
    list(APPEND renames --replace-needed ${name} ${private})
  endif()
endforeach()

foreach(file IN LISTS libraries)
  edit(${file} ${renames})
  edit(${file} --force-rpath --set-rpath "$ORIGIN")
endforeach()
foreach(path IN LISTS PROGRAMS)
  cmake_path(GET path FILENAME name)
  place(${path} bin/${name})
  edit(bin/${name} ${renames})
  edit(bin/${name} --force-rpath --set-rpath "$ORIGIN/../lib:$ORIGIN/../lib/cxx")
endforeach()
