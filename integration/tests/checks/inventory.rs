//! Inventories, against Ansible's own reading of them.

use std::collections::BTreeMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

type Addresses = BTreeMap<String, String>;

fn with_files(keys: &str, files: &[(&str, &str)]) -> Config {
    let config = Config::only("", &format!("ntp: {{{keys}}}"));
    Config(files.iter().fold(config.0, |tree, (path, text)| tree.file(path, text)))
}

/// By the inventory's name for each host, and the files that could not be used.
fn ours(config: &Config) -> (Addresses, Vec<String>) {
    let listing = config.json(&["targets"]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let pair = |target: &Value| (text(target.get("name").unwrap_or(&target["host"])), text(&target["host"]));
    let source = |error: &Value| text(&error["source"]).replace(&format!("{}/", config.0.root()), "");
    let [targets, errors] = ["targets", "discovery_errors"].map(|field| listing[field].as_array().unwrap());
    (targets.iter().map(pair).collect(), errors.iter().map(source).collect())
}

fn ansible(config: &Config, program: &str) -> Command {
    let mut command = isolated(Command::new(program));
    // Before 2.19 it passes over .ini files in a directory, and FleetMind never has.
    let ignored = "~,.bak,.cfg,.md,.orig,.pyc,.pyo,.retry,.rpm,.rst,.swp,.txt";
    command.current_dir(config.0.root()).env("HOME", config.0.root()).env("LC_ALL", "C.UTF-8");
    command.env("ANSIBLE_INVENTORY_IGNORE", ignored).env("ANSIBLE_HOME", config.0.path("ansible-home"));
    command
}

fn ansibles(config: &Config, inventory: &str, group: &str) -> Addresses {
    fn members(listing: &Value, group: &str) -> Vec<String> {
        let names = |field| listing[group][field].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
        names("hosts").map(str::to_owned).chain(names("children").flat_map(|child| members(listing, child))).collect()
    }
    let printed = succeeds(ansible(config, "ansible-inventory").args(["--list", "-i", inventory]));
    let listing: Value = serde_json::from_str(&printed).unwrap();
    let with_address = |name: String| {
        let address = listing["_meta"]["hostvars"][&name]["ansible_host"].as_str().unwrap_or(&name).to_owned();
        (name, address)
    };
    members(&listing, group).into_iter().map(with_address).collect()
}

const SITE: [(&str, &str); 21] = [
    (
        "inv/hosts",
        "lone\n[db]\ndb1\n[web]\nweb1 ansible_host=10.0.1.1\nweb2 ansible_host=10.0.1.2\nweb3\n[db:vars]\nansible_host = \"10.0.0.1\" # old\n\
        [cache]\ncache1\n[queue]\nqueue1\n[prod:children]\nweb\ncache\n[prod:vars]\nansible_host=10.0.2.1\n",
    ),
    ("inv/site_b/hosts", "[web]\nweb4 ansible_host=10.9.9.9\n[spare]\nspare[1:2]\n"),
    ("inv/site_b/deeper/more.yml", "web:\n  hosts:\n    web5: {ansible_host: 10.9.9.8, ansible_host: 10.0.1.5}\n"),
    ("inv/site_b/host_vars/spare1.yml", "ansible_host: 10.9.9.7"),
    ("inv/z.ini", "[web]\nweb4 ansible_host=10.0.1.4\n"),
    ("inv/z.json", r#"{"spare": {"hosts": {"spare3": {"ansible_host": "10.0.4.3"}}}}"#),
    ("inv/README.rst", "The inventory\n=============\n"),
    ("inv/.hidden/hosts", "ghost\n"),
    ("inv/hosts.orig", "ghost\n"),
    ("inv/group_vars/all.yml", "---\nbuild: 1e4567\n80: http\nraw: !unsafe '{{'\n"),
    ("inv/group_vars/cache/10-old.yml", "ansible_host: 10.9.9.6"),
    ("inv/group_vars/cache/20/new", "ansible_host: 10.0.3.1"),
    ("inv/group_vars/cache/30.yml.bak", "ansible_host: 10.9.9.5"),
    ("inv/group_vars/cache.yml", "ansible_host: 10.9.9.4"),
    ("inv/group_vars/queue.yaml", "Ansible_Host: 10.9.9.3"),
    ("inv/group_vars/ungrouped.json", r#"{"ansible_host": "10.0.5.1"}"#),
    ("inv/group_vars/spare.yml", ""),
    ("inv/group_vars/unused.yml", "{ not YAML"),
    ("inv/host_vars/web2", "ansible_host: 10.0.1.22"),
    ("inv/host_vars/spare2/main.yml", "\u{feff}ansible_host: 10.0.4.2\r\n"),
    ("inv/host_vars/queue1.yml", "ansible_host:"),
];

#[test]
fn a_site_has_the_hosts_and_addresses_that_ansible_gives_it() {
    for (inventory, group, count) in
        [("inv", "all", 12), ("inv", "prod", 6), ("inv/hosts", "all", 7), ("inv/site_b/hosts", "spare", 2)]
    {
        let config = with_files(&format!("ansible_inventory: {inventory}, ansible_groups: {group}"), &SITE);
        let expected = ansibles(&config, inventory, group);
        assert_eq!((expected.len(), ours(&config)), (count, (expected, vec![])), "{group} of {inventory}");
    }
}

#[test]
fn of_all_the_places_that_give_an_address_the_same_one_wins_as_in_ansible() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut one_in = |count: u32| random.next_u32().is_multiple_of(count);
    for round in 0..4 {
        // Each host has groups of its own, and so an address of its own, unless `all` gives it.
        let (mut text, mut tree) = (String::new(), with_files("ansible_inventory: hosts", &[]).0);
        for host in (0..40).map(|number| format!("h{number}")) {
            let groups = ["c", "a", "e", "b", "d"].map(|letter| format!("{host}_{letter}"));
            for (at, group) in groups.iter().enumerate() {
                text += &format!("[{group}]\n");
                if at == 0 || one_in(2) {
                    let own = if one_in(12) { format!(" ansible_host=line.{group}") } else { String::new() };
                    text += &format!("{host}{own}\n");
                }
                text += &format!("[{group}:children]\n");
                text.extend(groups[..at].iter().filter(|_| one_in(4)).map(|child| format!("{child}\n")));
                text += &format!("[{group}:vars]\n");
                text.extend(one_in(2).then(|| format!("ansible_host=vars.{group}\n")));
                text.extend(one_in(3).then(|| format!("ansible_group_priority={}\n", 7 * at % 5)));
                if round % 2 == 1 && one_in(3) {
                    tree = tree.file(&format!("group_vars/{group}.yml"), format!("ansible_host: file.{group}"));
                }
            }
            if one_in(10) {
                tree = tree.file(&format!("host_vars/{host}.yml"), format!("ansible_host: file.{host}"));
            }
        }
        if round == 3 {
            tree = tree.file("group_vars/all.yml", "ansible_host: '{{ inventory_hostname }}.all'");
        }
        let config = Config(tree.file("hosts", &text));
        let mut expected = ansibles(&config, "hosts", "all");
        expected.iter_mut().for_each(|(name, address)| *address = address.replace("{{ inventory_hostname }}", name));
        assert_eq!((expected.len(), ours(&config)), (40, (expected, vec![])), "{text}");
    }
}

#[test]
fn an_address_that_is_made_from_other_variables_is_the_one_that_ansible_makes() {
    let files = [
        ("hosts", "a.lan\nb ansible_host='{{ net.ip }}'\nc domain=other.test\n"),
        (
            "group_vars/all.yml",
            "domain: '{{site}}.test'\nsite: ams\nansible_host: '{{ inventory_hostname_short }}.{{ domain }}'",
        ),
        ("host_vars/b.yml", "net: {ip: 10.0.0.2}"),
    ];
    let config = with_files("ansible_inventory: hosts", &files);
    // The debug module connects to nothing.
    succeeds(ansible(&config, "ansible").args([
        "all",
        "-i",
        "hosts",
        "-m",
        "debug",
        "-a",
        "msg={{ansible_host}}",
        "--tree",
        "out",
    ]));
    let made = ["a.lan", "b", "c"].map(|host| {
        let result: Value =
            serde_json::from_slice(&std::fs::read(config.0.path(format!("out/{host}"))).unwrap()).unwrap();
        (host.to_owned(), result["msg"].as_str().unwrap().to_owned())
    });
    assert_eq!((made[0].1.as_str(), ours(&config)), ("a.ams.test", (made.clone().into(), vec![])));
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_costs_only_itself() {
    enter_namespaces();
    let files = [
        ("inv/NOTES", &*format!("Log in with '{PASSWORD}\n")),
        ("inv/aws_ec2.yml", "plugin: amazon.aws.aws_ec2\n"),
        ("inv/broken.yml", "all:\n  hosts: [\n"),
        ("inv/hosts", "[db]\ndb1 ansible_host=127.0.0.1\ndb2\n"),
        ("inv/host_vars/db2/a.yml", "ansible_host: 127.0.0.2"),
    ];
    let config = with_files("ansible_inventory: inv", &files);
    let expected = ansibles(&config, "inv", "all");
    let mut unused = vec!["inv/NOTES", "inv/aws_ec2.yml", "inv/broken.yml"];
    assert_eq!(
        (expected.len(), ours(&config)),
        (2, (expected.clone(), unused.iter().map(|path| path.to_string()).collect()))
    );

    // Ansible gives up on these, or never ends.
    let tree = config
        .0
        .file("inv/host_vars/db2/b.yml", "- a list")
        .file("secret", PASSWORD)
        .file("inv/group_vars/db.yml", "a: b");
    let config = Config(tree.link("inv/loop", ".").link("inv/moved", "nowhere").fifo("inv/pipe"));
    succeeds(ansible(&config, "ansible-vault").args([
        "encrypt",
        "--vault-password-file",
        "secret",
        "inv/group_vars/db.yml",
    ]));
    unused.extend(["inv/moved", "inv/host_vars/db2/b.yml", "inv/group_vars"]);
    assert_eq!(ours(&config), (expected, unused.iter().map(|path| path.to_string()).collect()));

    let vaults = format!("{}/inv/group_vars", config.0.root());
    let told =
        Config::only("timeout_seconds: 0.2", &format!("tcp: {{port: 1, ansible_inventory: {}/inv}}", config.0.root()));
    told.check().assert_says(&vaults, "discovery", "db.yml is encrypted").finding("db2", "reachability");
    let ignoring = with_files(&format!("ansible_inventory: {}/inv, ansible_ignore_vaults: true", config.0.root()), &[]);
    assert_eq!(ours(&ignoring).1.len(), unused.len() - 1);
}
