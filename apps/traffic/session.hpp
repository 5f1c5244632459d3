#pragma once

#include "traffic/flow.hpp"

namespace ulnet::traffic {

/// The server's end of one client's session. It is made and destroyed off the shards.
class Session final : public Engine, private Channel {
public:
    /// A session that cannot be served tells its client why, and ends.
    Session(Node& node, const Request& request, Nid client);

    void begin(Lane& lane) noexcept override;
    bool step() noexcept override;
    void stop() noexcept override;
    bool done() const noexcept override { return closed() && idle() && flows_.idle(); }

    void add_to(Served& served) const noexcept;

private:
    std::size_t take(std::span<const Event> events) noexcept override;
    void obey(Command command) noexcept;
    bool ready_to_report() const noexcept;
    bool send_report() noexcept;

    Flows flows_;
    /// A report is owed once this many messages have arrived.
    std::optional<std::uint64_t> report_at_ = 0;
    bool launched_ = false;  ///< The report owed is for `start`, so the traffic need not end first.
    Tick lease_, lapses_at_{0};
    Report report_{};
};

}  // namespace ulnet::traffic
