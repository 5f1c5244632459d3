#pragma once

#include <ulnet/node.hpp>

namespace ulnet::testlnd {

/// Makes the node's settings `wanted`, touching only what differs. If the node refuses a step, the
/// earlier ones are undone before the Failure is passed on.
void reconfigure(Node& node, const Settings& wanted);

/// Whether the two name one interface, whatever their tunables.
bool same_interface(const InterfaceSettings& a, const InterfaceSettings& b);

/// The settings of the local interface `nid`, within `settings`, which are the node's.
InterfaceSettings& interface_with_nid(Node& node, Settings& settings, Nid nid);

}  // namespace ulnet::testlnd
