"""What ulnet saves is what lnetctl imports, and the other way round."""

import re

from guest_lab import Guest

SITE = """\
options lnet networks="o2ib(eth0[0])" routes="o2ib[5-6] 2 192.0.2.[7-8]@o2ib:3"
options lnet lnet_transaction_timeout=70 router_ping_timeout=9 accept_port=989
options ko2iblnd peer_credits=32 credits=512 conns_per_peer=3 tos=106 timeout=20 ntx=1024
"""

MORE = """\
peer:
  - primary nid: 192.0.2.30@o2ib
    peer ni: [192.0.2.31@o2ib]
  - primary nid: 192.0.2.40@o2ib
    Multi-Rail: False
ip2nets:
  - {net-spec: o2ib9, ip-range: [203.0.113.*]}
routing: {enable: 0}
udsp:
  - {idx: 0, src: o2ib, action: {priority: 1}}
global: {discovery: 0, max_intf: 200, idle: poll}
"""


def save(guest: Guest, *texts: str, options: str = "") -> str:
    """What a node that has started from these files saves."""
    files = " ".join(f"--config {guest.file(text)}" for text in texts)
    saved = guest.file("")
    guest.run(f"echo save {saved} | {guest.program('ulnet-testlnd')} {files} {options}")
    return saved.read_text()


def values(text: str, key: str) -> list[str]:
    return sorted(re.findall(rf"^[ -]*{key}: (.*)", text, re.MULTILINE))


def test_lnetctl_imports_what_ulnet_saves_and_ulnet_reads_the_export(kernel, a):
    saved = save(a, SITE, MORE, options=f"--ni {a.nid(1)}")
    kernel.load(rails=())
    kernel.run(f"lnetctl import {a.file(saved)}")
    assert values(kernel.run("lnetctl net show"), "nid") == ["0@lo", a.nid(0), a.nid(1)]
    assert values(kernel.run("lnetctl udsp show"), "priority") == ["1"]

    for command in ("lnetctl export", "lnetctl export --backup"):
        export = a.file(kernel.run(command))
        again = a.run(f"{a.program('ulnet-testlnd')} --config {export} --check-config")
        for key in ("net type", "peer_credits", "credits", "conns_per_peer", "tos", "gateway",
                    "hop", "priority", "discovery", "transaction_timeout"):
            assert values(again, key) == values(saved, key) != [], (command, key)
        assert re.search(r"nid: 192.0.2.30@o2ib\s+Multi-Rail: True\s+peer ni:"
                         r"\s+- nid: 192.0.2.30@o2ib\s+- nid: 192.0.2.31@o2ib", again)
        # Lustre 2.17 takes `Multi-Rail: False`, and then forgets it.
        assert "192.0.2.40@o2ib" in values(again, "primary nid")


def test_lnetctl_imports_two_rails_of_one_net(kernel, a):
    saved = save(a, "options lnet networks=o2ib(eth0,eth1)\n")
    kernel.load(rails=())
    kernel.run(f"lnetctl import {a.file(saved)}")
    assert values(kernel.run("lnetctl net show"), "0") == ["eth0", "eth1"]
