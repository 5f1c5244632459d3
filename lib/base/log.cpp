#include "base/log.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include <rte_log.h>

namespace ulnet::log {
namespace {

RTE_LOG_REGISTER(log_type, ulnet, NOTICE)

[[gnu::format(printf, 3, 0)]] void emit(unsigned level, unsigned suppressed, const char* format,
                                        std::va_list arguments) noexcept {
    if (!rte_log_can_log(log_type, level)) return;
    char line[512];
    std::vsnprintf(line, sizeof line, format, arguments);
    if (suppressed == 0) {
        rte_log(level, log_type, "ulnet: %s\n", line);
    } else {
        rte_log(level, log_type, "ulnet: %s (%u earlier warnings not shown)\n", line, suppressed);
    }
}

}  // namespace

#define ULNET_FORWARD(level, suppressed)        \
    std::va_list arguments;                     \
    va_start(arguments, format);                \
    emit(level, suppressed, format, arguments); \
    va_end(arguments)

void error(const char* format, ...) noexcept { ULNET_FORWARD(RTE_LOG_ERR, 0); }
void warning(const char* format, ...) noexcept { ULNET_FORWARD(RTE_LOG_WARNING, 0); }
void notice(const char* format, ...) noexcept { ULNET_FORWARD(RTE_LOG_NOTICE, 0); }
void info(const char* format, ...) noexcept { ULNET_FORWARD(RTE_LOG_INFO, 0); }

void Limited::warning(std::chrono::nanoseconds now, const char* format, ...) noexcept {
    constexpr std::chrono::seconds price{1}, burst{10};
    if (paid_until_ >= now + burst) {
        ++suppressed_;
        return;
    }
    paid_until_ = std::max(paid_until_, now) + price;
    ULNET_FORWARD(RTE_LOG_WARNING, suppressed_);
    suppressed_ = 0;
}

#undef ULNET_FORWARD

}  // namespace ulnet::log
