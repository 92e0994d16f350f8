# attnjit_layer(NAME [USES target...]) builds every source file in the current folder as the static
# library attnjit_NAME. Its headers are included as "NAME/file.hpp", through an include folder that
# shows this layer alone, so including a layer that is not in USES fails to compile.
function(attnjit_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(attnjit_${name} STATIC ${sources})
  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)
  target_include_directories(attnjit_${name} PUBLIC ${view})
  target_link_libraries(attnjit_${name} PUBLIC ${arg_USES})
endfunction()

# attnjit_embed(TARGET FUNCTION BASE FILE...) compiles files into TARGET. It defines
# `std::span<const EmbeddedFile> attnjit::FUNCTION()`; see support/embedded.hpp.
function(attnjit_embed target function base)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DFUNCTION=${function} "-DFILES=${ARGN}"
            -DBASE=${base} -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${ARGN} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
