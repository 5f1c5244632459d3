#pragma once

/// Marks a class or function of the public API. The shared library hides every other symbol.
#define ULNET_API __attribute__((visibility("default")))
