//! No link, mount, special file or race leads outside the set.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags, XattrFlags, renameat_with};

use super::*;

#[test]
fn links_and_dots_are_judged_by_where_they_lead() {
    in_each_way(|stage| {
        stage.sh(r#"cd $E; mkdir a $R/srv/data $R/var/log/audit; echo port = 1 >a/real.conf
            for file in $R/srv/data/notes $R/var/log/audit/audit.log a/closed.conf a/users; do echo $CANARY >$file; done
            chmod 600 a/closed.conf
            ln -s a/real.conf near; ln -s /usr/local/etc/a far; ln -s /srv/data/notes out; ln -s /srv/data outdir
            ln -s ../../../../../../srv/data/notes up; ln -s /usr/local/etc/a/closed.conf $R/var/log/syslog
            ln -s audit/audit.log $R/var/log/a.log; ln -s a/users .htpasswd; ln -s loop loop; ln -s /proc/self/environ e
            ln -s /proc/1/root/srv/data/notes magic; ln -s /usr/local/etc/a/real.conf $R/var/log/b.log"#);
        for path in ["$E/near", "$E/far/real.conf", "/../../srv/..$E/./a//real.conf", "/var/log/b.log"] {
            assert_fields(&stage.read(path), json!({"path": "/usr/local/etc/a/real.conf", "text": "port = 1\n"}));
        }
        let outside = "$E/out $E/outdir/notes $E/up $E/../../../srv/data/notes /var/log/../../srv/data/notes";
        stage.assert_refused(outside, "it leads to /srv/data/notes; it is outside the readable set");
        stage.assert_refused("/var/log/syslog", "not public");
        stage.assert_refused("/var/log/a.log $E/.htpasswd $E/e /proc/self/environ", "never read");
        stage.assert_refused("$E/loop", "levels of symbolic links");
        stage.assert_refused("$E/magic", "");
        stage.assert_refused("$E/none $E/a/real.conf/below $E/a/real.conf/../real.conf", "not present");
    });
}

#[test]
fn a_hard_link_is_refused_whatever_its_mode() {
    in_each_way(|stage| {
        stage.sh(r#"cd $E; mkdir -m 700 closed; echo $CANARY >closed/a; ln closed/a a.conf; ln own.yml b.conf
            cd $R/var/log; mkdir audit; echo $CANARY >audit/audit.log; ln audit/audit.log syslog"#);
        stage.assert_refused("$E/a.conf /var/log/syslog", "another hard link");
        stage.assert_refused("$E/b.conf", "own config");
    });
}

#[test]
fn a_bind_mount_opens_nothing_that_is_closed_at_its_source() {
    in_each_way(|stage| {
        stage.sh(r#"mkdir -m 700 $R/srv/closed; mkdir $R/srv/closed/in $R/srv/open $R/srv/logs $R/var/log/audit
            for file in $R/srv/closed/{a,in/a,in/a.log} $R/srv/open/.pgpass $R/var/log/audit/audit.log $R/srv/roots
            do echo $CANARY >$file; done
            chmod 600 $R/srv/roots; echo port = 1 | tee $R/srv/open/a.conf >$R/srv/logs/a.log
            bind() { if [ -d $1 ]; then mkdir $2; else touch $2; fi; mount --bind $1 $2; }
            bind $R/srv/closed/a $E/file; bind $R/srv/closed/in $E/directory; bind $R/srv/closed/in $R/var/log/directory
            bind $R/srv/roots $R/var/log/syslog; bind $R/srv/open/a.conf $R/var/log/conf.log
            bind $R/srv/open/.pgpass $E/plain; bind $R/var/log/audit $R/var/log/other
            bind $R/proc $E/proc; bind $R/proc/version $E/version
            bind $R/srv/state $E/state; bind $R/srv/state/notes $E/notes; bind $E/own.yml $E/copy.yml
            mkdir $R/var/log/typed; echo $CANARY >$R/var/log/typed/a.log; bind $R/var/log/typed $R/var/log/sudo-io
            bind $R/srv/open $E/open; bind $R/srv/logs $R/var/log/shop"#);
        let closed = "$E/file $E/directory/a /var/log/directory/a.log /var/log/syslog /var/log/conf.log";
        stage.assert_refused(closed, "it is mounted here from");
        stage.assert_refused("$E/plain $E/open/.pgpass /var/log/other/audit.log /var/log/typed/a.log", "never read");
        stage.assert_refused("$E/proc/version $E/proc/1/cmdline $E/version", "/proc, /sys and /dev");
        stage.assert_refused("$E/state/notes $E/notes $E/copy.yml $E/own.yml /srv/state/notes", "own config and state");
        stage.assert_kind("$E/open/a.conf", "configuration");
        stage.assert_kind("/var/log/shop/a.log", "log");
    });
}

#[test]
fn no_fifo_or_device_is_opened() {
    in_each_way(|stage| {
        stage.sh("mkfifo $E/pipe $R/var/log/syslog; mknod $E/zero c 1 5; mknod $R/var/log/messages b 7 0");
        // Its open returns as soon as anyone opens the other end.
        let writer = Process::spawn(&mut shell(&format!("exec 3>{}/usr/local/etc/pipe", stage.root)));
        writer.wait_for_state("S");
        stage.assert_refused("$E/pipe /var/log/syslog", "it is a FIFO");
        stage.assert_refused("$E/zero /var/log/messages", "it is a device");
        stage.assert_refused("$E /", "it is a directory");
        writer.wait_for_state("S");
    });
}

/// Gives a file the ACL that `setfacl -m u:nobody:BITS` would.
fn set_acl_for_nobody(path: &str, bits: u16) {
    let mode = rustix::fs::stat(path).unwrap().st_mode as u16;
    let (owner, group, other) = ((mode >> 6) & 7, (mode >> 3) & 7, mode & 7);
    let entries = [(1u16, owner, !0), (2, bits, NOBODY), (4, group, !0), (0x10, group | bits, !0), (0x20, other, !0)];
    let mut acl = vec![2, 0, 0, 0];
    for (tag, bits, id) in entries {
        acl.extend(tag.to_le_bytes().into_iter().chain(bits.to_le_bytes()).chain(id.to_le_bytes()));
    }
    rustix::fs::setxattr(path, "system.posix_acl_access", &acl, XattrFlags::empty()).unwrap();
}

#[test]
fn modes_and_acls_count_as_they_do_for_the_kernel() {
    in_each_way(|stage| {
        stage.sh(
            r#"cd $E; mkdir -m 711 searchable; mkdir -m 744 listable; mkdir narrowed; mkdir -m 700 $R/var/log/closed
            touch open widened narrow group searchable/a listable/a narrowed/a; chmod 640 group
            cd $R/var/log; touch open.log roots.log granted.log closed/a.log; chmod 600 roots.log granted.log"#,
        );
        let on_disk = |path: &str| format!("{}{}", stage.root, path.replace("$E", "/usr/local/etc"));
        for (path, bits) in [("$E/widened", 6), ("$E/narrow", 0), ("$E/narrowed", 4), ("/var/log/granted.log", 4)] {
            set_acl_for_nobody(&on_disk(path), bits);
        }
        let paths = "$E/open $E/widened $E/narrow $E/group $E/searchable/a $E/listable/a $E/narrowed/a \
            /var/log/open.log /var/log/roots.log /var/log/granted.log /var/log/closed/a.log";
        let mut admitted_count = 0;
        for path in paths.split_whitespace() {
            let as_nobody = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups cat {}", on_disk(path));
            let may_read = shell(&as_nobody).output().unwrap().status.success();
            assert_eq!(stage.read(path).get("kind").is_some(), may_read, "{path}");
            admitted_count += usize::from(may_read);
        }
        assert_eq!(admitted_count, 5);
    });
}

#[test]
fn a_path_that_is_swapped_in_a_loop_gives_the_public_file_or_nothing() {
    const CALLS: usize = 150;
    in_each_way(|stage| {
        stage.sh(r#"cd $E; mkdir -m 700 closed; mkdir site; echo $CANARY >closed/a; ln -s closed spare"#);
        let at = |name: &str| format!("{}/usr/local/etc/{name}", stage.root);
        let replace_file = |turn: usize| {
            match turn % 6 {
                1 => symlink("../closed/a", at("new")).unwrap(),
                3 => fs::hard_link(at("closed/a"), at("new")).unwrap(),
                5 => rustix::fs::mkfifoat(CWD, at("new"), 0o644.into()).unwrap(),
                _ => fs::write(at("new"), "port = 1\n").unwrap(),
            }
            fs::rename(at("new"), at("site/a")).unwrap();
        };
        let swap_directory = || renameat_with(CWD, at("site"), CWD, at("spare"), RenameFlags::EXCHANGE).unwrap();
        let (is_done, started) = (AtomicBool::new(false), Instant::now());
        let is_in_time = || started.elapsed() < Duration::from_secs(60);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for turn in (0..50_000_000).take_while(|_| !is_done.load(Ordering::Relaxed) && is_in_time()) {
                    replace_file(turn);
                    // With these pauses the door is met both by a path that is changing and by one that is at rest.
                    std::thread::sleep(Duration::from_micros([0, 0, 0, 50, 2000][turn % 5]));
                    swap_directory();
                    swap_directory();
                }
            });
            let (mut given, mut refused) = (0, 0);
            while (given + refused < CALLS || given == 0 || refused == 0) && is_in_time() {
                match stage.read("$E/site/a").get("text") {
                    Some(text) if text == "port = 1\n" => given += 1,
                    Some(text) => panic!("it gave {text}"),
                    None => refused += 1,
                }
            }
            is_done.store(true, Ordering::Relaxed);
            assert!(given > 0 && refused > 0, "{given} were given and {refused} refused");
        });
    });
}

#[test]
fn logs_that_root_has_moved_behind_a_link_are_still_logs_with_their_closed_parts() {
    let tree = Tree::new().files("data/log", "syslog=a|audit/audit.log=b|btmp=c").link("var/log", "/data/log");
    assert_fields(&tree.call("read_file", json!({"path": "/var/log/syslog"})), json!({"kind": "log"}));
    for path in ["/var/log/audit/audit.log", "/data/log/audit/audit.log", "/data/log/btmp"] {
        assert_refused(&tree.call("read_file", json!({"path": path})), "never read");
    }
    sh(&format!("chown -h {NOBODY} {}/var/log", tree.root()));
    assert_refused(&tree.call("read_file", json!({"path": "/var/log/syslog"})), "outside the readable set");
}

#[test]
fn a_snap_never_shows_its_base_as_the_host() {
    let common = format!("{}/common", scratch());
    sh("mkdir /mnt/common; echo {} >/mnt/config.json");
    sh("mount -t tmpfs -o mode=755 logs /var/log; echo a >/var/log/syslog; ln -s /usr/lib/os-release /var/log/a.log");
    let read = |path: &str| {
        let mut command = fleetmind();
        command
            .env("SNAP_NAME", "fleetmind")
            .env("SNAP_COMMON", &common)
            .env("PATH", crate::confinement::with_stand_ins());
        call_with(command, "read_file", json!({"path": path}))
    };
    let of_base = "/etc/nsswitch.conf /etc/ssl/openssl.cnf /etc/alternatives/none /usr/lib/os-release /var/log/a.log \
        /usr/lib/systemd/system/none.service /usr/local/etc/none /var/log/../lib/none";
    for path in of_base.split_whitespace() {
        let result = read(path);
        assert_refused(&result, "a snap does not see the host's file");
        assert_eq!(result["unavailable"][0]["kind"], "denied");
    }
    assert_eq!(
        (&read("/etc/passwd")["kind"], &read("/var/log/syslog")["kind"]),
        (&json!("configuration"), &json!("log"))
    );
}
