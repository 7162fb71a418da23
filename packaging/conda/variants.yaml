c_compiler: [gcc]
c_compiler_version: ["13"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
