#pragma once

// The library hides its symbols, except those declared in a `namespace FALTUNG_API faltung` block.
#define FALTUNG_API [[gnu::visibility("default")]]
