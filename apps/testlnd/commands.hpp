#pragma once

/// \file
/// The table of commands. Parsing, `help`, completion and the manual's reference all come from it.

#include <functional>

#include "testlnd/session.hpp"
#include "testlnd/syntax.hpp"

namespace ulnet::testlnd {

struct Command {
    Syntax syntax;
    std::string summary;
    /// Checks every argument before it changes anything.
    std::function<void(Session&, const Arguments&)> run;
    /// Other keywords for it, as lnetctl or testpmd spells them.
    Words aliases;
};

struct CommandGroup {
    const char* title;
    std::vector<Command> commands;
};

CommandGroup show_commands();
CommandGroup config_commands();
CommandGroup peer_commands();
CommandGroup traffic_commands();
CommandGroup lab_commands();
CommandGroup shell_commands();

const std::vector<CommandGroup>& command_groups();

/// One way to start a command: its keywords, or an alias.
struct Spelling {
    Words keywords;
    const Command* command;

    bool starts_with(std::span<const std::string> words) const;
};

const std::vector<Spelling>& spellings();

/// The longest spelling that `words` start with. Null if there is none, or if they go further
/// towards another: `set mode` is not the start of `set TUNABLE VALUE`.
const Spelling* find_spelling(std::span<const std::string> words);

/// Runs one line. An error's message has the usage on a second line, if the line was at fault.
Result<> execute(Session& session, std::string_view line);

/// The NID under the key `NID`, or `any_nid` if there is none.
Nid optional_nid(const Arguments& arguments);
/// A list of NIDs and ranges that names at most `most`.
std::vector<Nid> read_nids(std::string_view text, std::size_t most);
Nid read_nid(std::string_view text);

}  // namespace ulnet::testlnd
