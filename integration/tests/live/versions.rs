//! Package versions, against the package managers' own comparisons.

use std::cmp::Ordering;

use crate::support::*;

const UPSTREAM: [&str; 14] = [
    "3.0.2",
    "3.0.9",
    "3.0.13",
    "3.0.19",
    "3.0",
    "3.00",
    "3.0a",
    "3.0.a",
    "3.0~rc1",
    "3.0~~",
    "3.0+git1",
    "10",
    "9.2p1",
    "99999999999999999999999.1",
];

/// Each upstream version with two of these epochs and revisions.
fn versions(more: &[&str]) -> Vec<String> {
    let around = [("", "1"), ("", "10"), ("1:", "2"), ("", "1~deb12u1"), ("10:", "1"), ("", "9.el9_4"), ("2:", "1")];
    let upstream = UPSTREAM.iter().chain(more).flat_map(|version| [version, version]);
    upstream
        .zip(around.iter().cycle())
        .map(|(upstream, (epoch, revision))| format!("{epoch}{upstream}-{revision}"))
        .collect()
}

fn debian(versions: &[String]) -> Tree {
    let entry = |(at, version)| format!("Package: p{at}\nStatus: install ok installed\nVersion: {version}\n\n");
    Tree::new().file("var/lib/dpkg/status", versions.iter().enumerate().map(entry).collect::<String>())
}

fn red_hat(versions: &[String]) -> Tree {
    let package = |(at, version): (usize, &String)| {
        let (epoch, rest) = version
            .split_once(':')
            .map_or((String::new(), &**version), |(epoch, rest)| (format!("Epoch: {epoch}\n"), rest));
        let (version, release) = rest.split_once('-').unwrap();
        format!(
            "%package -n p{at}\n{epoch}Version: {version}\nRelease: {release}\nSummary: s\n%description -n p{at}\n%files -n p{at}\n"
        )
    };
    let head = "Name: all\nVersion: 1\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n";
    let tree =
        Tree::new().file("spec", head.to_owned() + &versions.iter().enumerate().map(package).collect::<String>());
    sh(&format!(
        "cd {}; rpmbuild --quiet -bb --define \"_topdir $PWD/built\" spec
         rpm --dbpath $PWD/var/lib/rpm --install --justdb built/RPMS/noarch/*",
        tree.root()
    ));
    tree
}

/// How the first of each pair stands to the second.
type Oracle = fn(&[(&str, &str)]) -> Vec<Ordering>;

fn orderings(script: impl Iterator<Item = String>) -> Vec<Ordering> {
    sh(&script.collect::<String>()).lines().map(|sign| sign.parse::<i8>().unwrap().cmp(&0)).collect()
}

fn by_dpkg(pairs: &[(&str, &str)]) -> Vec<Ordering> {
    orderings(pairs.iter().map(|(a, b)| {
        let is = |relation| format!("dpkg --compare-versions '{a}' {relation} '{b}'");
        format!("if {}; then echo -1; elif {}; then echo 0; else echo 1; fi\n", is("lt"), is("eq"))
    }))
}

fn by_rpm(pairs: &[(&str, &str)]) -> Vec<Ordering> {
    orderings(pairs.iter().map(|(a, b)| format!("rpm --eval '%{{lua: print(rpm.vercmp(\"{a}\", \"{b}\"))}}'\n")))
}

fn listed(result: &Value) -> Vec<&str> {
    rows(result).iter().map(|row| row["version"].as_str().unwrap()).collect()
}

fn assert_agrees(tree: &Tree, count: usize, oracle: Oracle) {
    let sorted = tree.call("list_packages", json!({"sort": "version", "fields": "version", "limit": 1000}));
    let sorted = listed(&sorted);
    assert_eq!(sorted.len(), count);
    let neighbours: Vec<_> = sorted.windows(2).map(|pair| (pair[0], pair[1])).collect();
    assert_eq!(neighbours.iter().zip(oracle(&neighbours)).find(|(_, ordering)| ordering.is_gt()), None);
    let ends = tree.call("list_packages", json!({"fields": "min(version), max(version)"}));
    assert_fields(&rows(&ends)[0], json!({"min(version)": sorted[0], "max(version)": sorted[count - 1]}));

    for wanted in ["3.0.13", "3.0.9", "3.0", "3.0.9-2", "1:3.0.9", "0:3.0.2-10"] {
        // The oracle is shown only those parts of a version that the condition has.
        let shown = sorted.iter().map(|version| {
            let version = if wanted.contains(':') { version } else { version.rsplit(':').next().unwrap() };
            if wanted.contains('-') { version } else { version.rsplit_once('-').unwrap().0 }
        });
        let places = oracle(&shown.map(|version| (version, wanted)).collect::<Vec<_>>());
        for (sign, place) in [("<", Ordering::Less), ("=", Ordering::Equal), (">", Ordering::Greater)] {
            let expected = sorted.iter().zip(&places).filter(|(_, own)| **own == place).map(|(version, _)| *version);
            let found =
                tree.call("list_packages", json!({"where": format!("version {sign} {wanted}"), "sort": "version"}));
            assert_eq!(listed(&found), expected.collect::<Vec<_>>(), "{sign} {wanted}");
        }
    }
}

#[test]
fn versions_compare_as_dpkg_has_them() {
    let versions = versions(&["3.0-rc1", "3.0.9-2", "3.0+", "3.0Z"]);
    assert_agrees(&debian(&versions), versions.len(), by_dpkg);
}

#[test]
fn versions_compare_as_rpm_has_them() {
    let versions = versions(&["3.0^git1", "3_0", "3.0~rc1^1", "svn123"]);
    assert_agrees(&red_hat(&versions), versions.len(), by_rpm);
}

#[test]
fn a_merge_ranks_versions_within_a_manager_and_refuses_to_across_two() {
    let texts = |versions: &[&str]| versions.iter().map(|version| (*version).to_owned()).collect::<Vec<_>>();
    let hosts = [
        debian(&texts(&["3.0.9-1", "3.0.19-1"])),
        debian(&texts(&["3.0.13-1", "3.0.2-1"])),
        red_hat(&texts(&["3.0.a-1", "3.0.2-1"])),
    ];
    let [a, _b, _c] = fleet_of(|number, command| _ = command.args(["--host-root", hosts[number].root()]));
    let query = |merge: Value| json!({"tool": "list_packages", "merge": merge});
    let old = a.ask(query(json!({"where": "version < 3.0.13", "sort": "manager, -version"})));
    assert_eq!(listed(&old), ["3.0.9-1", "3.0.2-1", "3.0.2-1", "3.0.a-1"]);
    let newest = a.ask(query(json!({"group_by": "manager", "fields": "max(version)"})));
    assert_eq!(column(&newest, "max(version)"), json!(["3.0.19-1", "3.0.2-1"]));
    let oldest = a.ask(query(json!({"group_by": "node", "fields": "min(version)"})));
    assert_eq!(column(&oldest, "min(version)"), json!(["3.0.9-1", "3.0.2-1", "3.0.a-1"]));
    let commonest = a.ask(query(json!({"group_by": "version"})));
    assert_fields(&rows(&commonest)[0], json!({"version": "3.0.2-1", "nodes": ["b", "c"]}));
    let of_debian = a.ask(query(json!({"where": "manager != rpm", "sort": "version"})));
    assert_eq!(listed(&of_debian), ["3.0.2-1", "3.0.9-1", "3.0.13-1", "3.0.19-1"]);
    for merge in [
        json!({"sort": "version"}),
        json!({"fields": "min(version)"}),
        json!({"group_by": "node", "sort": "max(version)"}),
    ] {
        assert_contains(a.call_error("fleet_query", query(merge)), "no common order");
    }
}
