#include "testlnd/syntax.hpp"

#include <algorithm>
#include <cctype>

#include "testlnd/failure.hpp"

namespace ulnet::testlnd {
namespace {

bool is_option(std::string_view word) { return word.starts_with("--"); }

bool is_plain_word(const std::string& word) {
    return std::islower(static_cast<unsigned char>(word.front())) != 0 &&
           word.find('|') == std::string::npos;
}

std::string without_marks(std::string word) {
    std::erase_if(word, [](char c) { return c == '[' || c == ']' || c == '.'; });
    return word;
}

/// Reads one parameter of a usage line, and moves `word` past it.
Parameter take_parameter(Words::const_iterator& word) {
    Parameter parameter{.optional = word->starts_with('[')};
    const std::string first = without_marks(*word);
    if (is_option(first) || is_plain_word(first)) {
        parameter.option = first;
        if (!word->ends_with(']')) parameter.value = without_marks(*++word);
    } else {
        parameter.value = first;
    }
    parameter.repeated = (word++)->find("...") != std::string::npos;
    return parameter;
}

void accept_value(const Parameter& parameter, std::string_view word, Arguments& arguments) {
    const Words choices = parameter.choices();
    if (!choices.empty() && std::find(choices.begin(), choices.end(), word) == choices.end()) {
        refuse("expected {}, not {}", list_choices(choices), quote(word));
    }
    arguments.add(parameter.takes_any_option() ? parameter.value : parameter.key(),
                  std::string{word});
}

[[noreturn]] void refuse_open_option(const Progress& progress) {
    const Parameter& open = *progress.open_option;
    refuse("{} needs a value",
           open.takes_any_option()
               ? quote(option_of_tunable(progress.arguments.all(open.option).back()))
               : open.option);
}

}  // namespace

Words Parameter::choices() const {
    return value.find('|') == std::string::npos ? Words{} : split(value, '|');
}

void Arguments::add(std::string key, std::string value) {
    given_.emplace_back(std::move(key), std::move(value));
}

Words Arguments::all(std::string_view key) const {
    Words values;
    for (const auto& [name, value] : given_) {
        if (name == key) values.push_back(value);
    }
    return values;
}

Syntax::Syntax(std::string usage) : usage_{std::move(usage)} {
    const Words words = split_words(usage_);
    auto word = std::find_if_not(words.begin(), words.end(), is_plain_word);
    keywords_.assign(words.begin(), word);
    while (word != words.end()) parameters_.push_back(take_parameter(word));
}

Progress Syntax::read(std::span<const std::string> words) const {
    Progress progress{.next_value = value_after(nullptr)};
    for (const std::string& word : words) {
        if (progress.open_option != nullptr) {
            if (is_option(word)) refuse_open_option(progress);
            accept_value(*std::exchange(progress.open_option, nullptr), word, progress.arguments);
        } else if (is_option(word) || find_option(word) != nullptr) {
            read_option(word, progress);
        } else if (const Parameter* parameter = progress.next_value) {
            accept_value(*parameter, word, progress.arguments);
            if (!parameter->repeated) progress.next_value = value_after(parameter);
        } else {
            refuse("{} is one word too many", quote(word));
        }
    }
    return progress;
}

Arguments Syntax::parse(std::span<const std::string> words) const {
    Progress progress = read(words);
    if (progress.open_option != nullptr) refuse_open_option(progress);
    for (const Parameter& parameter : parameters_) {
        if (!parameter.optional && !progress.arguments.has(parameter.key())) {
            refuse("{} is missing", parameter.key());
        }
    }
    return std::move(progress.arguments);
}

const Parameter* Syntax::find_option(std::string_view name) const {
    for (const Parameter& parameter : parameters_) {
        if (parameter.option.empty()) continue;
        if (!is_option(name) || !is_option(parameter.option)) {
            if (name == parameter.option) return &parameter;
        } else if (parameter.takes_any_option() ||
                   // lnetctl itself mixes the two spellings: --peer-credits, --prim_nid.
                   tunable_of_option(name) == tunable_of_option(parameter.option)) {
            return &parameter;
        }
    }
    return nullptr;
}

const Parameter* Syntax::value_after(const Parameter* previous) const {
    const Parameter* end = parameters_.data() + parameters_.size();
    const Parameter* next = std::find_if(previous != nullptr ? previous + 1 : parameters_.data(),
                                         end, [](const Parameter& p) { return p.option.empty(); });
    return next != end ? next : nullptr;
}

void Syntax::read_option(std::string_view word, Progress& progress) const {
    const std::size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    const Parameter* parameter = find_option(name);
    if (parameter == nullptr) refuse("{} is not an option of this command", quote(name));

    Arguments& arguments = progress.arguments;
    const Words earlier = arguments.all(parameter->option);
    if (parameter->takes_any_option()
            ? std::count(earlier.begin(), earlier.end(), tunable_of_option(name)) != 0
            : !earlier.empty()) {
        refuse("{} is given twice", quote(name));
    }
    if (parameter->takes_any_option()) arguments.add(parameter->option, tunable_of_option(name));

    if (parameter->value.empty()) {
        if (equals != std::string_view::npos) refuse("{} takes no value", parameter->option);
        arguments.add(parameter->option, "");
    } else if (equals != std::string_view::npos) {
        accept_value(*parameter, word.substr(equals + 1), arguments);
    } else {
        progress.open_option = parameter;
    }
}

std::string tunable_of_option(std::string_view option) {
    return join(split(option.substr(2), '-'), "_");
}

std::string option_of_tunable(std::string_view tunable) {
    return "--" + join(split(tunable, '_'), "-");
}

}  // namespace ulnet::testlnd
