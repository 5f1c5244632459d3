"""net, peer, route, set, load, save and --check-config."""

import json

from testlnd import run

FOREIGN = """\
net:
    - net type: tcp
      local NI(s):
        - interfaces:
              0: eth9
peer:
    - primary nid: 192.0.2.7@o2ib
      Multi-Rail: True
      peer ni:
        - nid: 192.0.2.7@o2ib
        - nid: 198.51.100.7@o2ib1
global:
    transaction_timeout: 42
"""


def tunable(shell, name):
    return {row["scope"]: row["value"] for row in shell.json("show tunables")
            if row["tunable"] == name}


def peers(shell):
    return {peer["primary nid"]: [ni["nid"] for ni in peer["peer ni"]]
            for peer in shell.json("show config").get("peer", [])}


def test_an_interface_serves_from_net_add_until_net_del(node, domain):
    one, two = node(), node("2@shm1")
    one.do("set peer_credits 16",
           f"net add --nid 1@shm,1@shm1 --domain {domain} --conns-per-peer=2")
    assert one.column("show nis", "nid") == ["1@shm", "1@shm1"]
    assert tunable(one, "peer_credits") == {"1@shm": "16", "1@shm1": "16"}
    assert tunable(one, "conns_per_peer") == {"1@shm": "2", "1@shm1": "2"}
    two.do("ping 1@shm1")
    one.do("route add --net shm5 --gateway 2@shm1", "net del --net shm1")
    assert one.column("show nis", "nid") == ["1@shm"] and one.json("show routes") == []
    assert "error: cannot ping" in two.attempt("ping 1@shm1 --timeout 0.3")
    one.do("net del --nid 1@shm")
    assert one.json("show nis") == []


def test_net_add_names_the_lnetctl_options_that_it_ignores(node, domain):
    output = node().do(f"net add --nid 1@shm --domain {domain} --peer-timeout 180 --cpt '[0,1]'")
    assert "no use for --peer-timeout or --cpt" in output


def test_net_add_is_undone_if_one_of_its_interfaces_is_taken(node, domain):
    one, _ = node("1@shm"), node("3@shm")
    assert "3@shm" in one.attempt(f"net add --nid [2-4]@shm --domain {domain}")
    assert one.column("show nis", "nid") == ["1@shm"]


def test_peers_grow_and_shrink_as_with_lnetctl(node):
    one = node("1@shm")
    one.do("peer add --prim_nid 2@shm --nid 2@shm,[3-4]@shm",
           "peer add --prim_nid 2@shm --nid 5@shm",
           "peer add --prim-nid 9@shm --non_mr", "peer del --prim_nid 2@shm --nid 3@shm")
    assert peers(one) == {"2@shm": ["2@shm", "4@shm", "5@shm"], "9@shm": ["9@shm"]}
    assert one.column("show peers 4@shm", "primary") == ["2@shm"]
    assert [it["Multi-Rail"] for it in one.json("show config 9@shm")["peer"]] == [False]
    one.do("peer del --prim_nid 2@shm")
    assert list(peers(one)) == ["9@shm"]


def test_routes_are_added_replaced_and_removed(node):
    one = node("1@shm")
    one.do("route add --net shm1 --gateway [2-4]@shm --hop 2",
           "route add --priority 5 --gateway 3@shm --net shm1",
           "route del --net shm1 --gateway 4@shm")
    assert sorted((row["gateway"], row["hops"], row["priority"]) for row in
                  one.json("show routes")) == [("2@shm", 2, 0), ("3@shm", None, 5)]
    one.do("route del --net shm1")
    assert one.json("show routes") == []


def test_set_reaches_one_interface_all_of_them_or_the_node(node):
    one = node("1@shm", "1@shm1")
    one.do("set timeout 9", "set timeout 7 1@shm1", "set retry_count 4", "set retry_count 1 1@shm")
    assert tunable(one, "timeout") == {"1@shm": "9", "1@shm1": "7"}
    assert tunable(one, "retry_count") == {"1@shm": "1", "1@shm1": "5", "global": "4"}


def test_a_tunable_takes_effect_on_the_next_connection(node):
    one, _ = node("1@shm,extensions=off"), node("2@shm,peer_credits=64")
    one.do("set peer_credits 24", "connect 2@shm")
    assert one.column("show conns", "depth") == [24]


def test_what_is_saved_loads_into_another_node_unchanged(ni, tmp_path):
    (tmp_path / "foreign.yaml").write_text(FOREIGN)
    saved = tmp_path / "my node.yaml"
    first = run(f"""load {tmp_path}/foreign.yaml
                    set keepalive 7
                    route add --net shm1 --gateway 2@shm --hop 3
                    save "{saved}"
                    show config""", *ni("1@shm,peer_credits=16"))
    assert first.returncode == 0 and first.stderr.count("tcp") == 1
    assert first.stdout == saved.read_text()
    assert all(kept in first.stdout for kept in ("eth9", "198.51.100.7@o2ib1", "42"))
    assert run(f"import '{saved}'\nload '{saved}'\nshow config").stdout == first.stdout
    assert run("show config", "--config", saved).stdout == first.stdout
    assert run("", "--config", saved, "--check-config").stdout == first.stdout


def test_nothing_is_applied_of_a_file_that_is_broken_or_cannot_be_served(node, tmp_path):
    one = node("1@shm")
    before = one.do("show config")
    (tmp_path / "broken.yaml").write_text(FOREIGN + "route:\n    - net: o2ib1\n      gateway: x@\n")
    assert "error: broken.yaml:16:" in one.attempt("load broken.yaml")
    (tmp_path / "elsewhere.yaml").write_text(FOREIGN.replace("tcp", "o2ib"))
    assert "eth9" in one.attempt("load elsewhere.yaml")
    assert one.do("show config") == before


def test_check_config_needs_no_device_and_names_what_is_ignored(tmp_path):
    (tmp_path / "lnet.conf").write_text(FOREIGN)
    (tmp_path / "lustre.conf").write_text('options lnet networks="o2ib3(ib7)"\n'
                                          "options ko2iblnd peer_credits=32\n")
    done = run("", "--check-config", "--config", tmp_path / "lnet.conf", "--config",
               tmp_path / "lustre.conf")
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("o2ib3", "ib7", "peer_credits: 32", "eth9"))
    assert len(done.stderr.splitlines()) == 1 and "tcp" in done.stderr


def test_show_config_as_json_has_numbers_and_text():
    config = json.loads(run("set transaction_timeout 42\npeer add --prim_nid 2@shm\n"
                            "show config json").stdout)
    assert config["global"]["transaction_timeout"] == 42
    assert config["peer"][0]["primary nid"] == "2@shm"
