use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::select;
use rustix::fs::FileType;

use super::permissions::{Access, AclEntry, Identity, Permissions};
use super::policy::{Facts, Origin, decide};
use super::{Kind, Reason};
use crate::config::settings::files::{FileRules, PathGlobs};
use crate::testing::seeded;

const ORDINARY: [&str; 9] = [
    "/etc/a/b.conf",
    "/usr/lib/systemd/system/a.service",
    "/var/log/syslog.1",
    "/var/log/a/b.log",
    "/opt/a/b.log",
    "/opt/a/run.sh",
    "/opt/a/.env",
    "/home/ann/b.log",
    "/etcetera/b.conf",
];
const NEVER: [&str; 5] = ["/etc/shadow", "/etc/a/.htpasswd", "/var/log/audit/audit.log", "/proc/1/a", "/opt/a/tls.key"];

fn permissions(uid: u32, gid: u32, mode: u32) -> Permissions {
    Permissions { uid, gid, mode, acl: Vec::new() }
}

fn plain(path: &str, file: Permissions) -> Facts {
    Facts {
        path: path.into(),
        other_names: Vec::new(),
        file_type: FileType::RegularFile,
        link_count: 1,
        access: Access { directories: vec![permissions(0, 0, 0o755)], file },
        is_kernels: false,
        is_fleetminds: false,
        origin: Origin::Here,
        writers: Vec::new(),
        is_of_service: false,
        environment_users: Vec::new(),
    }
}

fn rules(allow: &[&str], deny: &[&str]) -> FileRules {
    FileRules { is_enabled: true, allow: PathGlobs::new(allow).unwrap(), deny: PathGlobs::new(deny).unwrap() }
}

fn any_permissions() -> impl Strategy<Value = Permissions> {
    let entry = (any::<bool>(), 0..3u32, 0..8u32).prop_map(|(is_user, id, bits)| {
        if is_user { AclEntry::User { uid: id, bits } } else { AclEntry::Group { gid: id, bits } }
    });
    let acl = prop_oneof![3 => Just(Vec::new()), 1 => prop::collection::vec(entry, 1..3)];
    let mode = prop_oneof![2 => Just(0o755), 1 => 0..0o1000u32];
    (0..3u32, 0..3u32, mode, acl).prop_map(|(uid, gid, mode, acl)| Permissions { uid, gid, mode, acl })
}

fn any_users() -> impl Strategy<Value = Vec<Identity>> {
    prop::collection::vec((0..3u32).prop_map(|uid| Identity { uid, gids: vec![uid] }), 0..2)
}

/// A regular file with one link and an ordinary name, under any modes and in any use.
fn any_facts() -> impl Strategy<Value = Facts> {
    let access = (prop::collection::vec(any_permissions(), 1..3), any_permissions());
    (select(&ORDINARY[..]), access, any_users(), any::<bool>(), any_users()).prop_map(
        |(path, (directories, file), writers, is_of_service, environment_users)| Facts {
            access: Access { directories, file: file.clone() },
            writers,
            is_of_service,
            environment_users,
            ..plain(path, file)
        },
    )
}

#[test]
fn each_row_admits_what_it_says_and_no_more() {
    let id = "0a".repeat(32);
    let docker = format!("/data/docker/containers/{id}/{id}-json.log.2.gz");
    let podman = format!("/var/lib/containers/storage/overlay-containers/{id}/userdata/ctr.log");
    let beside = format!("/data/docker/containers/{id}/config.v2.json");
    for (path, (uid, gid, mode), expected) in [
        ("/var/log/secure-20260101", (0, 0, 0o600), Some(Kind::Log)),
        ("/var/log/a/secure", (0, 0, 0o600), None),
        ("/var/log/sudo.log", (0, 0, 0o640), None),
        ("/var/log/a/b.log", (0, 4, 0o640), Some(Kind::Log)),
        ("/var/log/a/b.log", (33, 0, 0o600), Some(Kind::Log)),
        ("/var/log/pods/a_b_c/d/0.log.20260101-120000.gz", (0, 0, 0o600), Some(Kind::Log)),
        (&docker, (0, 0, 0o640), Some(Kind::Log)),
        (&podman, (0, 0, 0o600), Some(Kind::Log)),
        (&beside, (0, 0, 0o644), None),
        ("/var/logs/a.log", (0, 0, 0o644), None),
        ("/etc/a.conf", (0, 0, 0o644), Some(Kind::Configuration)),
        ("/etc/a.conf", (0, 4, 0o640), None),
        ("/etc/a/shop.env", (0, 0, 0o644), Some(Kind::EnvironmentFile)),
        ("/opt/a.conf", (0, 0, 0o644), None),
    ] {
        assert_eq!(decide(&plain(path, permissions(uid, gid, mode)), &FileRules::default()).ok(), expected, "{path}");
    }
}

#[test]
fn an_open_log_counts_only_outside_homes_and_databases() {
    let root = Identity { uid: 0, gids: vec![0] };
    for (path, is_in) in
        [("/opt/a/b.log", true), ("/opt/a/000123.log", false), ("/root/b.log", false), ("/opt/b", false)]
    {
        let facts = Facts { writers: vec![root.clone()], ..plain(path, permissions(0, 0, 0o600)) };
        assert_eq!(decide(&facts, &FileRules::default()).ok(), is_in.then_some(Kind::OtherLog), "{path}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_setting_and_no_use_opens_what_is_never_read(mut facts in any_facts(), name in select(&NEVER[..]), way in 0..5) {
        match way {
            0 => facts.path = name.into(),
            1 => facts.other_names.push(name.into()),
            2 => facts.origin = Origin::Elsewhere(Box::new(plain(name, facts.access.file.clone()))),
            3 => facts.is_kernels = true,
            _ => facts.is_fleetminds = true,
        }
        prop_assert!(matches!(decide(&facts, &rules(&["/"], &[])), Err(Reason::Never(_))));
    }

    #[test]
    fn allow_waives_the_place_and_the_mode_and_nothing_else(
        facts in any_facts(),
        file_type in select(&[FileType::RegularFile, FileType::Fifo, FileType::BlockDevice, FileType::Directory][..]),
        link_count in 0..3u64,
    ) {
        let verdict = decide(&Facts { file_type, link_count, ..facts }, &rules(&["/"], &[]));
        prop_assert_eq!(verdict.is_ok(), file_type == FileType::RegularFile && link_count == 1);
    }

    #[test]
    fn deny_and_the_switch_win_over_everything(mut facts in any_facts()) {
        let off = FileRules { is_enabled: false, ..rules(&["/"], &[]) };
        prop_assert_eq!(decide(&facts, &off), Err(Reason::Disabled));
        let directory = facts.path.parent().unwrap().to_str().unwrap().to_owned();
        prop_assert_eq!(decide(&facts, &rules(&["/"], &[&directory])), Err(Reason::Denied));
        facts.other_names.push("/srv/closed/a".into());
        prop_assert_eq!(decide(&facts, &rules(&["/"], &["/srv/c*"])), Err(Reason::Denied));
    }

    #[test]
    fn what_is_given_as_configuration_or_a_service_file_any_stranger_could_read(facts in any_facts(), uid in 1..5u32) {
        let is_owner = |each: &Permissions| each.uid == uid || each.gid == uid;
        let is_stranger = !facts.access.directories.iter().chain([&facts.access.file]).any(is_owner);
        if is_stranger && matches!(decide(&facts, &FileRules::default()), Ok(Kind::Configuration | Kind::ServiceFile)) {
            let stranger = Identity { uid, gids: vec![uid] };
            prop_assert!(facts.access.may_read(&stranger));
        }
    }

    #[test]
    fn a_user_who_cannot_read_a_file_cannot_bring_it_into_the_set(facts in any_facts(), uid in 1..3u32) {
        let (user, mut used) = (Identity { uid, gids: vec![uid] }, facts.clone());
        used.writers.push(user.clone());
        used.environment_users.push(user.clone());
        if !facts.access.may_read(&user) {
            prop_assert_eq!(decide(&used, &FileRules::default()).ok(), decide(&facts, &FileRules::default()).ok());
        }
    }

    #[test]
    fn another_name_or_a_mount_never_brings_a_file_in(facts in any_facts(), other in any_facts(), is_known: bool) {
        let other_names: Vec<PathBuf> = vec![other.path.clone()];
        let origin = if is_known { Origin::Elsewhere(Box::new(other)) } else { Origin::Unknown };
        let is_in = decide(&Facts { other_names, origin, ..facts.clone() }, &FileRules::default()).is_ok();
        prop_assert!(!is_in || (is_known && decide(&facts, &FileRules::default()).is_ok()));
    }

    #[test]
    fn a_refusal_that_names_files_allow_is_lifted_by_just_that(facts in any_facts()) {
        if decide(&facts, &FileRules::default()).is_err_and(|reason| reason.is_of_place_or_mode()) {
            prop_assert!(decide(&facts, &rules(&[facts.path.to_str().unwrap()], &[])).is_ok());
        }
    }
}
