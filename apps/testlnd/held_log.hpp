#pragma once

#include <string>

namespace ulnet::testlnd {

/// While a line is being typed, log messages are kept aside so that they do not run through it.
/// A flood is not kept, and nothing is lost.
void hold_log();
/// What has been kept since the last call.
std::string take_held_log();
/// Prints what has been kept, and lets messages through again.
void release_log();

}  // namespace ulnet::testlnd
