# Under CMAKE_UNITY_BUILD, each folder of a target is one translation unit, and so is each group of folders below. Most
# of a unit's time goes into the headers and templates that all units share, so fewer units make a whole build, and
# clang-tidy, several times quicker. It asks only that the files of a unit give their private helpers distinct names.
#
# A group takes in its folders' subfolders. memory/ and torch/ stay alone: an estimate spends its time there, and
# compilers inline less in a large unit.
set(memplan_unity_groups "input" "resolve|tools" "estimate|advice" "report|capi" "spec|kernels|weights|optim" "nn"
                         "parallel|trainers")

function(memplan_unity_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    get_filename_component(folder "${source}" DIRECTORY)
    file(RELATIVE_PATH unit "${PROJECT_SOURCE_DIR}" "${folder}")
    foreach(group IN LISTS memplan_unity_groups)
      if(unit MATCHES "^libmemplan/src/(${group})(/|$)")
        set(unit "${group}")
      endif()
    endforeach()
    string(MAKE_C_IDENTIFIER "${unit}" unit)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${unit})
  endforeach()
endfunction()
