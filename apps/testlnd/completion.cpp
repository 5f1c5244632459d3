#include "testlnd/completion.hpp"

#include <algorithm>
#include <set>

#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/placeholders.hpp"

namespace ulnet::testlnd {
namespace {

constexpr std::size_t max_listed = 60;

/// Each keyword that can follow `words`, with its command's summary or the keywords after it.
Suggestions next_keywords(const Words& words) {
    Suggestions suggestions;
    std::map<std::string, Words> details;
    for (const Spelling& spelling : spellings()) {
        if (spelling.keywords.size() <= words.size() || !spelling.starts_with(words)) continue;
        const auto rest = std::span{spelling.keywords}.subspan(words.size());
        Words& detail = details[rest.front()];
        if (detail.empty()) suggestions.push_back({rest.front()});
        const std::string& next = rest.size() == 1 ? spelling.command->summary : rest[1];
        if (std::count(detail.begin(), detail.end(), next) == 0) detail.push_back(next);
    }
    for (Suggestion& suggestion : suggestions) {
        constexpr std::size_t most = 6;
        Words& detail = details[suggestion.word];
        if (detail.size() > most) {
            detail.resize(most);
            detail.back() = "...";
        }
        const bool has_summary = detail.front().find(' ') != std::string::npos;
        suggestion.help = has_summary ? detail.front() : join(detail, ", ");
    }
    return suggestions;
}

class Suggester {
public:
    Suggester(Session& session, const Words& words, std::string_view typed)
        : session_{session}, typed_{typed} {
        for (Suggestion& keyword : next_keywords(words)) add(std::move(keyword));
        if (const Spelling* spelling = find_spelling(words)) {
            add_arguments(*spelling->command, std::span{words}.subspan(spelling->keywords.size()));
        }
    }

    const Suggestions& suggestions() const noexcept { return suggestions_; }

private:
    void add(Suggestion suggestion) {
        if (suggestion.literal && !suggestion.word.starts_with(typed_)) return;
        if (seen_.emplace(suggestion.word).second) suggestions_.push_back(std::move(suggestion));
    }

    void add_arguments(const Command& command, std::span<const std::string> words) {
        const Progress progress = command.syntax.read(words);
        const Arguments& given = progress.arguments;
        if (progress.open_option != nullptr) return add_values(*progress.open_option, given);
        if (progress.next_value != nullptr) add_values(*progress.next_value, given);
        for (const Parameter& parameter : command.syntax.parameters()) {
            if (parameter.takes_any_option()) {
                for (const TunableInfo& tunable : interface_tunables()) {
                    add({option_of_tunable(tunable.name), tunable.summary});
                }
            } else if (!parameter.option.empty() && !given.has(parameter.option)) {
                add({parameter.option, parameter.value});
            }
        }
        if (typed_.empty()) add({"usage:", command.syntax.usage(), false});
    }

    void add_values(const Parameter& parameter, const Arguments& given) {
        for (std::string& choice : parameter.choices()) add({std::move(choice)});
        const Placeholder* placeholder = find_placeholder(parameter.value);
        if (placeholder == nullptr) return;
        add({placeholder->name, placeholder->meaning, false});
        if (placeholder->suggest == nullptr) return;
        for (Suggestion& value : placeholder->suggest(session_, given, typed_)) {
            add(std::move(value));
        }
    }

    Session& session_;
    std::string_view typed_;
    Suggestions suggestions_;
    std::set<std::string> seen_;
};

/// A value that is still to be typed, such as an unknown NID, makes nothing certain before a start.
std::string certain_part(const Suggestions& suggestions, std::string_view typed) {
    std::optional<std::string> shared;
    for (const Suggestion& suggestion : suggestions) {
        if (!suggestion.literal) {
            if (typed.empty() && find_placeholder(suggestion.word) != nullptr) return {};
            continue;
        }
        const std::string whole = suggestion.word + (suggestion.word.ends_with('/') ? "" : " ");
        if (!shared) shared = whole;
        shared->erase(
            std::mismatch(shared->begin(), shared->end(), whole.begin(), whole.end()).first,
            shared->end());
    }
    return shared ? shared->substr(typed.size()) : "";
}

Words list(const Suggestions& suggestions) {
    const auto shown = std::span{suggestions}.first(std::min(suggestions.size(), max_listed));
    std::size_t width = 0;
    for (const Suggestion& suggestion : shown) width = std::max(width, suggestion.word.size());
    Words lines;
    for (const Suggestion& suggestion : shown) {
        lines.push_back(fmt::format("{:{}}  {}", suggestion.word, width, suggestion.help));
    }
    if (suggestions.size() > shown.size()) {
        lines.push_back(fmt::format("and {} more", suggestions.size() - shown.size()));
    }
    return lines;
}

}  // namespace

Completion complete(Session& session, std::string_view line) {
    try {
        Words words = split_words(line);
        std::string typed;
        if (!words.empty() && !line.ends_with(' ')) {
            typed = std::move(words.back());
            words.pop_back();
        }
        const Suggester suggester{session, words, typed};
        return {certain_part(suggester.suggestions(), typed), list(suggester.suggestions())};
    } catch (const Failure& failure) {
        return {.listing = {failure.what()}};
    }
}

}  // namespace ulnet::testlnd
