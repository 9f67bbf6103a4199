set_source_files_properties(src/quant/blocks.c src/quant/floats.c PROPERTIES COMPILE_OPTIONS -O3)
