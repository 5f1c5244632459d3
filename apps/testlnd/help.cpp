#include "testlnd/help.hpp"

#include <algorithm>

#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/placeholders.hpp"

namespace ulnet::testlnd {
namespace {

std::string describe(const Command& command, std::string_view quote_mark) {
    std::string text = command.summary;
    for (const std::string& alias : command.aliases) {
        text += fmt::format(" (also {0}{1}{0})", quote_mark, alias);
    }
    return text;
}

/// The meaning is in a column of its own, wrapped to fit the narrowest usual terminal.
std::string entry(const std::string& term, const std::string& meaning) {
    constexpr std::size_t margin = 29, width = 80;
    std::string text, line = "  " + term;
    if (line.size() >= margin) text = std::exchange(line, {}) + '\n';
    line.resize(margin, ' ');
    for (const std::string& word : split(meaning, ' ')) {
        if (line.size() + word.size() >= width) {
            text += std::exchange(line, std::string(margin, ' ')) + '\n';
        }
        line += ' ' + word;
    }
    return text + line + '\n';
}

bool is_about(const Command& command, const Words& topic) {
    return std::any_of(spellings().begin(), spellings().end(), [&](const Spelling& spelling) {
        return spelling.command == &command && spelling.starts_with(topic);
    });
}

std::string table_cell(std::string_view text) { return join(split(text, '|'), "\\|"); }

}  // namespace

std::string help(const Words& topic) {
    std::string text;
    Words used;
    for (const CommandGroup& group : command_groups()) {
        if (topic.empty()) text += fmt::format("{}\n", group.title);
        for (const Command& command : group.commands) {
            if (!is_about(command, topic)) continue;
            text += entry(command.syntax.usage(), describe(command, ""));
            for (const Parameter& it : command.syntax.parameters()) used.push_back(it.value);
        }
    }
    if (text.empty()) refuse("no command starts with {}", quote(join(topic)));
    if (topic.empty()) return text + "Tab completes a word, and ? lists what can come next.\n";
    std::string meanings;
    for (const Placeholder& placeholder : placeholders()) {
        if (std::count(used.begin(), used.end(), placeholder.name) != 0) {
            meanings += fmt::format("  {:9}{}\n", placeholder.name, placeholder.meaning);
        }
    }
    return meanings.empty() ? text : text + "where\n" + meanings;
}

std::string reference() {
    std::string text = "| Word | Meaning |\n|---|---|\n";
    for (const Placeholder& placeholder : placeholders()) {
        text += fmt::format("| `{}` | {} |\n", placeholder.name, placeholder.meaning);
    }
    for (const CommandGroup& group : command_groups()) {
        text += fmt::format("\n### {}\n\n| Command | Purpose |\n|---|---|\n", group.title);
        for (const Command& command : group.commands) {
            text += fmt::format("| `{}` | {} |\n", table_cell(command.syntax.usage()),
                                describe(command, "`"));
        }
    }
    return text;
}

}  // namespace ulnet::testlnd
