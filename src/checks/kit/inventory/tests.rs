use std::fs::{self, File};
use std::time::SystemTime;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// The hosts, and what was missed. The first of the files is the inventory.
fn read_all(files: &[(&str, &str)], groups: &[&str]) -> (String, Vec<String>) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let groups: Vec<String> = groups.iter().map(|name| (*name).to_owned()).collect();
    let (hosts, missed) = hosts(&directory.path().join(files[0].0), &groups, false);
    let show = |(name, Address { host, .. })| if name == host { name } else { format!("{name}={host}") };
    let prefix = format!("{}/", directory.path().display());
    (
        hosts.into_iter().map(show).collect::<Vec<_>>().join(" "),
        missed.iter().map(|missed| missed.why.replace(&prefix, "")).collect(),
    )
}

fn read(file: &str, text: &str, groups: &[&str]) -> Result<String, String> {
    let (hosts, missed) = read_all(&[(file, text)], groups);
    if missed.is_empty() { Ok(hosts) } else { Err(missed.join("\n")) }
}

const INI: &str = "; hosts\r\nlone:2222\r\n[fe80::1]:22\r\n\r\n[web] # front\r\nw[08:10] # three\r\n[db]\r\n\
    db-[a:c:2]\r\nmain ansible_user=me ansible_host='10.0.0.5' ansible_password=\"a #b\"\r\n\
    [db:vars]\r\nport = it's 5\r\n[prod:children]\r\ndb\r\nprod\r\n";
const YAML: &str = "all:\n  hosts:\n    lone:2222:\n    'fe80::1':\n  children:\n    web:\n      hosts: w[08:10]\n    prod:\n      \
    children:\n        db:\n          vars:\n            pw: !vault |\n              $ANSIBLE_VAULT;1.1\n          hosts:\n            db-[a:c:2]:\n            main: {ansible_host: 10.0.0.5}\n";

#[test]
fn both_formats_give_the_same_hosts() {
    let with_returns = INI.replace('\n', "");
    for (file, text) in [
        ("hosts", INI),
        ("hosts", &with_returns),
        ("hosts.ini", INI),
        ("hosts.yml", INI),
        ("hosts", YAML),
        ("hosts.yml", YAML),
    ] {
        assert_eq!(read(file, text, &[]).unwrap(), "db-a db-c fe80::1 lone main=10.0.0.5 w08 w09 w10");
        assert_eq!(read(file, text, &["prod"]).unwrap(), "db-a db-c main=10.0.0.5");
        assert_eq!(read(file, text, &["ungrouped"]).unwrap(), "fe80::1 lone");
        let hint = "the inventory has no group `wbe`; did you mean `web`?".to_owned();
        assert_eq!(read_all(&[(file, text)], &["wbe", "db"]), ("db-a db-c main=10.0.0.5".to_owned(), vec![hint]));
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_line_and_not_repeated() {
    for (text, message) in [
        ("a\nb ansible_password='hunter2", "hosts line 2: a quote is not closed"),
        ("ansible_password=hunter2", "hosts line 1: that is no host name"),
        ("[a:children]\nansible_password=hunter2", "hosts line 2: that is no group's name"),
        ("[a]\nb\n[a:vars]\nhunter2", "hosts line 4: a variable is written KEY=VALUE"),
        ("a[1:30000]\nb[1:30000]", "hosts: an inventory may list at most 50,000 hosts"),
        (&"a[1:50000]\n".repeat(6), "hosts line 6: an inventory's groups may list at most 250,000 hosts between them"),
        ("web:\n  host:\n    a:\n", "hosts line 2: a group takes only `hosts`, `children` and `vars`"),
        ("[db]\na\n[dbb:vars]\nx=1", "the group `dbb` has vars or is a child, but has no section of its own"),
        (
            "web:\n  hosts:\n    a:\n      ansible_host:\u{a0}b",
            "hosts line 3: expected keys with values, such as `ansible_host: 192.0.2.1`",
        ),
        (
            "web:\n  hosts: a\n  vars: ansible_host=b",
            "hosts line 3: expected keys with values, such as `ansible_host: 192.0.2.1`",
        ),
        ("w[3:1]", "hosts line 1: a range is written [01:20], [a:f] or [0:20:2]"),
        ("w[1:4000000000][1:4000000000]", "hosts line 1: an inventory may list at most 50,000 hosts"),
    ] {
        assert_eq!(read("hosts", text, &[]).unwrap_err(), message);
    }
    assert!(read("hosts", "all:\n\thosts:\n", &[]).unwrap_err().starts_with("hosts line 2: "));
    assert_eq!(read("hosts", &"#".repeat((8 << 20) + 1), &[]).unwrap_err(), "hosts may be at most 8 MiB");
    assert!(read("ec2.yml", "plugin: aws_ec2", &[]).unwrap_err().contains("only plain inventories"));
}

#[test]
fn thirty_thousand_hosts_with_variables_and_several_groups_fit_in_one_file() {
    let each = |line: fn(u32) -> String| (0..30_000).map(line).collect::<String>();
    let ini = format!(
        "[web]\n{}[prod]\n{}",
        each(|n| format!("web-{n}.example.org ansible_host=10.0.{}.{} ansible_user=deploy\n", n / 256, n % 256)),
        each(|n| format!("web-{n}.example.org\n")),
    );
    let yaml = format!(
        "web:\n hosts:\n{}prod:\n hosts:\n{}",
        each(|n| format!(
            "  web-{n}.example.org: {{ansible_host: 10.0.{}.{}, ansible_user: deploy}}\n",
            n / 256,
            n % 256
        )),
        each(|n| format!("  web-{n}.example.org:\n")),
    );
    for text in [ini, yaml] {
        let hosts = read("hosts", &text, &["prod"]).unwrap();
        assert!(hosts.split(' ').count() == 30_000 && hosts.contains("web-29999.example.org=10.0.117.47"));
    }
}

#[test]
fn an_address_that_cannot_be_told_is_not_guessed_at() {
    for value in [
        "'{{ absent }}'",
        "'{{ ansible_host }}'",
        "'{{ a | upper }}'",
        "'{% if a %}b{% endif %}'",
        "[a]",
        "''",
        "!vault |\n  $ANSIBLE_VAULT;1.1\n  61",
    ] {
        let (hosts, missed) =
            read_all(&[("hosts", "a\nb"), ("host_vars/b.yml", &format!("a: x\nansible_host: {value}"))], &[]);
        assert!(hosts == "a" && missed.len() == 1 && missed[0].ends_with("fill in: b"), "{value}: {hosts} {missed:?}");
    }
}

#[test]
fn groups_that_are_nested_without_end_are_bounded() {
    assert_eq!(read("hosts", "[a]\nh\n[a:children]\nb\n[b:children]\na", &["b"]).unwrap(), "h");
    let chain: String = (0..3000).map(|at| format!("[g{}:children]\ng{at}\n", at + 1)).collect();
    assert!(
        read("hosts", &format!("[g0]\nh[1:2000]\n{chain}"), &["ungrouped"]).unwrap_err().contains("nested too much")
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_range_gives_each_number_once_at_its_width(first in 0u32..90, more in 0u32..30, step in 1u32..5) {
        let names = pattern::names(&format!("a[{first:03}:{:03}:{step}].b", first + more), 100).unwrap();
        let expected: Vec<_> = (0..=more / step).map(|at| format!("a{:03}.b", first + at * step)).collect();
        prop_assert_eq!(names, expected);
    }

    #[test]
    fn any_text_gives_hosts_or_a_located_error(text in "[\\[\\]:a1 \n=#'é]{0,24}") {
        let mut inventory = Inventory::default();
        let outcome = inventory.add_file(&text, Path::new("hosts"));
        prop_assert!(outcome.err().is_none_or(|why| why.starts_with("hosts line ")));
        prop_assert!(inventory.hosts.keys().all(|name| !name.contains('é')));
    }
}
