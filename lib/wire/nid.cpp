#include <ulnet/nid.hpp>

#include <fmt/format.h>

#include <charconv>

#include "wire/address.hpp"
#include "wire/text.hpp"

namespace ulnet {
namespace {

using wire::AddressForm;

struct NetKind {
    std::uint8_t type;
    std::string_view name;
    AddressForm form;
};

constexpr NetKind net_kinds[] = {
    {static_cast<std::uint8_t>(NetType::o2ib), "o2ib", AddressForm::dotted},
    {static_cast<std::uint8_t>(NetType::shm), "shm", AddressForm::number},
    {static_cast<std::uint8_t>(NetType::tcp), "tcp", AddressForm::dotted},
    {static_cast<std::uint8_t>(NetType::lo), "lo", AddressForm::number},
    {13, "gni", AddressForm::number},
    {14, "gip", AddressForm::dotted},
    {15, "ptlf", AddressForm::number},
    {16, "kfi", AddressForm::number},
    {18, "efa", AddressForm::dotted},
    {19, "bxi3f", AddressForm::number},
};

const NetKind* kind_of(Net net) noexcept {
    for (const auto& kind : net_kinds) {
        if (kind.type == net.value >> 16) return &kind;
    }
    return nullptr;
}

char* write_net(char* out, Net net) {
    const NetKind* kind = kind_of(net);
    if (kind == nullptr) return fmt::format_to(out, "<{}:{}>", net.value >> 16, net.number());
    out = fmt::format_to(out, "{}", kind->name);
    return net.number() == 0 ? out : fmt::format_to(out, "{}", net.number());
}

char* write_nid(char* out, Nid nid) {
    if (nid == any_nid) return fmt::format_to(out, "<?>");
    const NetKind* kind = kind_of(nid.net());
    const std::uint32_t address = nid.address();
    if (kind == nullptr) {
        out = fmt::format_to(out, "{:x}@", address);
    } else if (kind->form == AddressForm::number) {
        out = fmt::format_to(out, "{}@", address);
    } else {
        out = fmt::format_to(out, "{}.{}.{}.{}@", address >> 24, address >> 16 & 0xff,
                             address >> 8 & 0xff, address & 0xff);
    }
    return write_net(out, nid.net());
}

struct NidParts {
    std::string_view address;
    Net net;
};

Result<NidParts> cut_at_sign(std::string_view text) {
    const auto at = text.find('@');
    if (at == std::string_view::npos) return NidParts{text, Net::of(NetType::tcp)};
    const auto net = parse_net(text.substr(at + 1));
    if (!net) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} is not a NID: {}", text::quote(text), net.error().message));
    }
    return NidParts{text.substr(0, at), *net};
}

/// `ending` completes an example's address.
tl::unexpected<Error> bad_address(std::string_view text, Net net, std::string_view what,
                                  std::string_view ending) {
    std::string advice;
    if (text.find('@') == std::string_view::npos) {
        advice = fmt::format("write address@net, such as 192.0.2.{0}@o2ib or {0}@shm", ending);
    } else if (wire::address_form(net) == AddressForm::dotted) {
        advice = fmt::format("{0} takes an IPv4 address, such as 192.0.2.{1}@{0}", to_string(net),
                             ending);
    } else {
        advice = fmt::format("{0} takes a 32-bit number, such as {1}@{0}", to_string(net), ending);
    }
    return fail(Errc::invalid_argument,
                fmt::format("{} is not a {}: {}", text::quote(text), what, advice));
}

}  // namespace

AddressForm wire::address_form(Net net) noexcept {
    const NetKind* kind = kind_of(net);
    return kind != nullptr ? kind->form : AddressForm::number;
}

Result<Net> parse_net(std::string_view text) {
    for (const auto& kind : net_kinds) {
        if (!text.starts_with(kind.name)) continue;
        const auto type = static_cast<NetType>(kind.type);
        if (text == kind.name) return Net::of(type);
        std::uint16_t number = 0;
        const char* last = text.data() + text.size();
        const auto [end, error] = std::from_chars(text.data() + kind.name.size(), last, number);
        if (error == std::errc{} && end == last && type != NetType::lo) {
            return Net::of(type, number);
        }
    }
    return fail(Errc::invalid_argument,
                fmt::format("{} is not a net: write a type such as o2ib or shm, then an optional "
                            "number from 0 to 65535",
                            text::quote(text)));
}

Result<Nid> parse_nid(std::string_view text) {
    const auto parts = cut_at_sign(text);
    if (!parts) return fail(parts.error());
    const auto address = wire::parse_address(parts->address, wire::address_form(parts->net));
    if (!address) return bad_address(text, parts->net, "NID", "1");
    return Nid::of(parts->net, *address);
}

Result<std::vector<Nid>> parse_nids(std::string_view text) {
    std::vector<std::pair<Net, wire::AddressSet>> ranges;
    std::uint64_t count = 0;
    for (const auto word : text::words(text, ", \t\r\n")) {
        const auto parts = cut_at_sign(word);
        if (!parts) return fail(parts.error());
        auto addresses = wire::AddressSet::parse(parts->address, wire::address_form(parts->net));
        if (!addresses) return bad_address(word, parts->net, "NID or a range", "[2-8/2,11]");
        count += addresses->size();
        if (count > max_range_nids) {
            return fail(Errc::invalid_argument,
                        fmt::format("{} names more than {} NIDs: narrow the range",
                                    text::quote(text), max_range_nids));
        }
        ranges.emplace_back(parts->net, std::move(*addresses));
    }
    if (ranges.empty()) return bad_address(text, {}, "NID or a range", "1");

    std::vector<Nid> nids;
    nids.reserve(count);
    for (const auto& [net, addresses] : ranges) {
        for (const auto address : addresses.expand()) nids.push_back(Nid::of(net, address));
    }
    return nids;
}

std::string to_string(Net net) {
    char text[sizeof(NidText)];
    return {text, write_net(text, net)};
}

std::string to_string(Nid nid) { return NidText{nid}.c_str(); }

NidText::NidText(Nid nid) noexcept { *write_nid(text_, nid) = '\0'; }

}  // namespace ulnet
