//! The deb and the tarball.

use super::REPOSITORY;
use crate::support::*;

#[test]
fn the_packages_hold_what_they_should_and_the_deb_installs_a_hardened_unit() {
    let tree = Tree::new().dir("files");
    let run = |script: &str| sh(&format!("cd {}/files; {script}", tree.root()));
    run(&format!("strip -o ../fleetmind {BINARY}; {REPOSITORY}/packaging/pack ../fleetmind ."));
    let files =
        |listing: &str| run(&format!("{listing} | grep -v -e '/$' -e 'man1/fleetmind-' | cut -d/ -f2- | sort | xargs"));
    let shared = "lib/systemd/system/fleetmind.service lib/sysusers.d/fleetmind.conf \
        share/bash-completion/completions/fleetmind share/doc/fleetmind/README.md \
        share/doc/fleetmind/config.example.yml share/doc/fleetmind/copyright share/fish/vendor_completions.d/fleetmind.fish \
        share/fleetmind/alerts/alertmanager.yml share/fleetmind/alerts/fleetmind.rules.yml \
        share/fleetmind/alerts/grafana-dashboard.json share/fleetmind/alerts/prometheus.yml";
    let manual = "share/man/man1/fleetmind.1.gz";
    assert_eq!(
        files("dpkg-deb --fsys-tarfile *.deb | tar -t | sed 's|/usr||'"),
        format!("bin/fleetmind etc/apparmor.d/fleetmind {shared} {manual} share/zsh/vendor-completions/_fleetmind")
    );
    assert_eq!(
        files("tar -tf *.tar.gz"),
        format!(
            "bin/fleetmind {shared} share/fleetmind/apparmor/fleetmind {manual} share/zsh/site-functions/_fleetmind"
        )
    );
    assert_contains(run("tar -xOf *.tar.gz --wildcards '*/fleetmind-serve.1.gz' | zcat"), r"\-\-user");

    let lab = Lab::boot(&tree);
    lab.sh("dpkg --install /*.deb; id fleetmind; systemctl is-enabled fleetmind; systemd-analyze verify --man=no fleetmind.service");
    lab.sh("systemd-analyze security --threshold=26 fleetmind.service");
    // The lab's /dev has too little to make a private one of.
    lab.sh("cd /run/systemd/system; mkdir fleetmind.service.d
        printf '[Service]\\nPrivateDevices=no\\n' >fleetmind.service.d/lab.conf; systemctl daemon-reload
        systemctl restart fleetmind; hostname renamed; echo 127.0.0.1 renamed >>/etc/hosts");
    let call = "nsenter --net --target 1 fleetmind call --url http://renamed:8765";
    lab.wait_until(&format!("{call} list_fleet | grep renamed && {call} system_info | grep renamed"));
    lab.sh("dpkg --purge fleetmind");
    assert_eq!(lab.sh("find /etc /var/lib -name 'fleetmind*'"), "");
}
