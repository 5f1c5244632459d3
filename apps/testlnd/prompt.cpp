// Line editing, history and the Tab and ? keys come from rdline, in DPDK's cmdline library. Its
// parser is not used, because all it can say of a mistake is "Bad arguments".

#include "testlnd/prompt.hpp"

#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include <cmdline_parse.h>
#include <cmdline_rdline.h>

#include "common/signals.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/completion.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/held_log.hpp"
#include "testlnd/output.hpp"
#include "testlnd/script.hpp"

namespace ulnet::testlnd {
namespace {

constexpr const char* prompt_text = "testlnd> ";
constexpr char control_c = 3, control_a = 1, control_k = 11, control_u = 21;
/// rdline drops what is typed past this.
constexpr std::size_t max_typed = 512;

/// Hands over each key as it is pressed, for as long as this exists.
class Terminal {
public:
    Terminal() {
        tcgetattr(STDIN_FILENO, &original_);
        set_typing(true);
    }
    Terminal(const Terminal&) = delete;
    Terminal& operator=(const Terminal&) = delete;
    ~Terminal() {
        release_log();
        tcsetattr(STDIN_FILENO, TCSADRAIN, &original_);
    }

    /// While a line is typed Ctrl-C is a key, and while a command runs it is SIGINT. Ctrl-Z and
    /// Ctrl-\ are never signals: they would leave the terminal as it is now.
    void set_typing(bool typing) {
        typing ? hold_log() : release_log();
        termios mode = original_;
        mode.c_lflag &= ~(ICANON | ECHO | (typing ? ISIG : 0));
        mode.c_cc[VMIN] = 1;
        mode.c_cc[VTIME] = 0;
        mode.c_cc[VSUSP] = mode.c_cc[VQUIT] = _POSIX_VDISABLE;
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }

private:
    termios original_{};
};

class Prompt {
public:
    explicit Prompt(Session& session) : session_{session} {
        if (!editor_) give_up(Errc::out_of_memory, "cannot make the line editor");
    }

    void run() {
        rdline_newline(editor_.get(), prompt_text);
        while (!session_.quitting()) {
            std::fflush(stdout);
            if (readable(STDIN_FILENO, Session::patience)) read_key();
            if (app::stop_signal() == SIGTERM) return print("\n");
            if (app::take_stop_signal() == SIGINT) press(control_c);
            if (!session_.quitting() && !readable(STDIN_FILENO, {})) print_news();
        }
    }

private:
    void read_key() {
        char key = 0;
        if (read(STDIN_FILENO, &key, 1) == 1) return press(key);
        if (app::stop_signal() == 0) session_.quit();
    }

    void press(char key) {
        if (key == control_c && session_.generator().active()) {
            print("^C\n");
            return perform("stop");
        }
        if (key == control_u) {
            for (const char part : {control_a, control_k}) press(part);
            return;
        }
        const int outcome = rdline_char_in(editor_.get(), key);
        if (outcome == RDLINE_RES_VALIDATED) enter();
        if (outcome == RDLINE_RES_EOF) {
            print("\n");
            session_.quit();
        }
    }

    void enter() {
        std::string line = rdline_get_buffer(editor_.get());
        line.pop_back();
        if (line.size() >= max_typed) {
            complain(fmt::format(
                "the prompt takes fewer than {} characters: use a range or a script", max_typed));
            return rdline_newline(editor_.get(), prompt_text);
        }
        const char* previous = rdline_get_history_item(editor_.get(), 0);
        if (!line.empty() && (previous == nullptr || line != previous)) {
            rdline_add_history(editor_.get(), line.c_str());
        }
        perform(line);
    }

    /// Runs a command, then prompts again.
    void perform(std::string_view line) {
        std::fflush(stdout);
        terminal_.set_typing(false);
        const auto done = execute(session_, line);
        terminal_.set_typing(true);
        if (app::stop_signal() == SIGINT) {
            app::take_stop_signal();
            print("^C\n");
            if (session_.generator().active()) return perform("stop");
        } else if (!done) {
            complain(done.error().message);
        }
        if (!session_.quitting()) rdline_newline(editor_.get(), prompt_text);
    }

    /// Logs, live rates and the totals of a run that has ended go above the line being typed.
    void print_news() {
        Generator& generator = session_.generator();
        const std::string log = take_held_log(), report = generator.report();
        const bool ended = generator.active() && generator.ended();
        if (log.empty() && report.empty() && !ended) return;
        print("\r" vt100_clear_right);
        std::fputs(log.c_str(), stderr);
        print(report);
        if (ended) {
            if (const auto done = execute(session_, "stop"); !done) complain(done.error().message);
        }
        rdline_redisplay(editor_.get());
    }

    static void complain(const std::string& message) {
        std::fprintf(stderr, "error: %s\n", message.c_str());
    }

    /// rdline calls this with a `state` of 0 for Tab or -1 for ?, then again for each line of a
    /// list.
    static int on_complete(rdline* editor, const char* line, char* out, unsigned room, int* state) {
        Prompt& self = *static_cast<Prompt*>(rdline_get_opaque(editor));
        Completion& completion = self.completion_;
        if (*state <= 0) completion = complete(self.session_, line);
        if (*state == 0 && !completion.certain.empty()) {
            std::snprintf(out, room, "%s", completion.certain.c_str());
            return CMDLINE_PARSE_COMPLETED_BUFFER;
        }
        const std::size_t next = std::max(*state, 0);
        if (next == completion.listing.size()) return CMDLINE_PARSE_COMPLETE_FINISHED;
        std::snprintf(out, room, "%s", completion.listing[next].c_str());
        *state = next + 1;
        return CMDLINE_PARSE_COMPLETE_AGAIN;
    }

    Session& session_;
    Terminal terminal_;
    Completion completion_;
    std::unique_ptr<rdline, decltype(&rdline_free)> editor_{
        rdline_new([](rdline*, char c) { return std::putchar(c); },
                   [](rdline*, const char*, unsigned) {}, on_complete, this),
        rdline_free};
};

}  // namespace

void interact(Session& session) { Prompt{session}.run(); }

}  // namespace ulnet::testlnd
