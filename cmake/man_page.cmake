# A script: writes tensord.1.gz from TEMPLATE, VERSION and the --help of PROGRAM.
cmake_minimum_required(VERSION 3.22)

execute_process(COMMAND ${PROGRAM} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "(\n  --[^\n]*)+" OPTIONS "${help}")
string(REGEX REPLACE "\n  (--[a-z-]+)( [A-Z:]*) +" "\n.TP\n\\\\fB\\1\\\\fI\\2\\\\fR\n"
       OPTIONS "${OPTIONS}")
string(REPLACE "-" "\\-" OPTIONS "${OPTIONS}")
string(STRIP "${OPTIONS}" OPTIONS)
configure_file(${TEMPLATE} tensord.1 @ONLY)
execute_process(COMMAND gzip --best --force --no-name tensord.1 COMMAND_ERROR_IS_FATAL ANY)
