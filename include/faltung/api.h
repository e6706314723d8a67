#pragma once

#if __cplusplus <= 201703L
#error "Faltung needs C++20: compile with -std=c++20"
#endif

// The library hides its symbols, except those declared in a `namespace FALTUNG_API faltung` block.
#define FALTUNG_API [[gnu::visibility("default")]]
