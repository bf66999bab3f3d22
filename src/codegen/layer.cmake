# Each shaders/NAME.glsl becomes a string literal in NAME.glsl.inc, which templates.cpp includes.
file(GLOB templates CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/shaders/*.glsl)
foreach(template IN LISTS templates)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template})
  cmake_path(GET template FILENAME template_name)
  file(READ ${template} template_text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/shaders/${template_name}.inc
       CONTENT "R\"glsl(@template_text@)glsl\"\n" @ONLY)
endforeach()
target_include_directories(pumice_codegen PRIVATE ${PROJECT_BINARY_DIR}/shaders)
