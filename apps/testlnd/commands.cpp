#include "testlnd/commands.hpp"

#include <algorithm>

#include "testlnd/failure.hpp"

namespace ulnet::testlnd {
namespace {

std::size_t shared_length(const Spelling& spelling, std::span<const std::string> words) {
    const Words& keywords = spelling.keywords;
    return std::mismatch(keywords.begin(), keywords.end(), words.begin(), words.end()).first -
           keywords.begin();
}

/// How many of `words` are the first keywords of some command.
std::size_t known_length(std::span<const std::string> words) {
    std::size_t length = 0;
    for (const Spelling& spelling : spellings()) {
        length = std::max(length, shared_length(spelling, words));
    }
    return length;
}

[[noreturn]] void refuse_unknown(std::span<const std::string> words) {
    const auto known = words.first(known_length(words));
    if (known.empty()) refuse("{} is not a command: help lists them", quote(words.front()));
    Words next;
    for (const Spelling& spelling : spellings()) {
        if (!spelling.starts_with(known)) continue;
        const std::string& keyword = spelling.keywords[known.size()];
        if (std::count(next.begin(), next.end(), keyword) == 0) next.push_back(keyword);
    }
    const std::string instead =
        known.size() < words.size() ? ", not " + quote(words[known.size()]) : "";
    refuse("{0} needs {1}{2}\nusage: {0} {3} ...", join(known), list_choices(next), instead,
           join(next, "|"));
}

/// LNet would put a bare address on tcp, which ulnet cannot serve: it is far likelier a slip.
void require_net(std::string_view text) {
    if (text.find('@') == std::string_view::npos) {
        refuse("{} is not a NID: write one such as 192.0.2.1@o2ib or 1@shm", quote(text));
    }
}

}  // namespace

const std::vector<CommandGroup>& command_groups() {
    static const std::vector<CommandGroup> groups{show_commands(), config_commands(),
                                                  peer_commands(), traffic_commands(),
                                                  lab_commands(),  shell_commands()};
    return groups;
}

bool Spelling::starts_with(std::span<const std::string> words) const {
    return shared_length(*this, words) == words.size();
}

const std::vector<Spelling>& spellings() {
    static const auto all = [] {
        std::vector<Spelling> found;
        for (const CommandGroup& group : command_groups()) {
            for (const Command& command : group.commands) {
                found.push_back({command.syntax.keywords(), &command});
                for (const std::string& alias : command.aliases) {
                    found.push_back({split_words(alias), &command});
                }
            }
        }
        return found;
    }();
    return all;
}

const Spelling* find_spelling(std::span<const std::string> words) {
    const auto known = words.first(known_length(words));
    for (const Spelling& spelling : spellings()) {
        if (spelling.keywords.size() == known.size() && spelling.starts_with(known)) {
            return &spelling;
        }
    }
    return nullptr;
}

Result<> execute(Session& session, std::string_view line) {
    const Spelling* spelling = nullptr;
    try {
        const Words words = split_words(line);
        if (words.empty()) return {};
        // At the prompt ? is a key. In a script it is a word.
        if (words == Words{"?"}) return execute(session, "help");
        spelling = find_spelling(words);
        if (spelling == nullptr) refuse_unknown(words);
        const Command& command = *spelling->command;
        command.run(session,
                    command.syntax.parse(std::span{words}.subspan(spelling->keywords.size())));
        return {};
    } catch (Failure& failure) {
        if (spelling != nullptr && failure.error.code == Errc::invalid_argument) {
            failure.error.message += "\nusage: " + spelling->command->syntax.usage();
        }
        return fail(std::move(failure.error));
    }
}

Nid optional_nid(const Arguments& arguments) {
    return arguments.has("NID") ? read_nid(arguments["NID"]) : any_nid;
}

Nid read_nid(std::string_view text) {
    require_net(text);
    return checked(parse_nid(text));
}

std::vector<Nid> read_nids(std::string_view text, std::size_t most) {
    for (const std::string& word : split(text, ' ')) require_net(word);
    std::vector<Nid> nids = checked(parse_nids(text));
    if (nids.size() > most) {
        refuse("{} names {} NIDs, and the most here is {}", quote(text), nids.size(), most);
    }
    return nids;
}

}  // namespace ulnet::testlnd
