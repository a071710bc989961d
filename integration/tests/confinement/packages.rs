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
    let shared = "lib/systemd/system/fleetmind-helper.service lib/systemd/system/fleetmind.service \
        lib/sysusers.d/fleetmind.conf share/bash-completion/completions/fleetmind share/doc/fleetmind/README.md \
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
    lab.sh("dpkg --install /*.deb; id fleetmind; systemctl is-enabled fleetmind; systemd-analyze verify --man=no fleetmind{,-helper}.service; ! systemctl is-enabled fleetmind-helper");
    lab.sh("systemd-analyze security --threshold=26 fleetmind.service");
    // The lab's /dev has too little to make a private one of.
    lab.sh("cd /run/systemd/system; mkdir fleetmind.service.d
        printf '[Service]\\nPrivateDevices=no\\n' >fleetmind.service.d/lab.conf; systemctl daemon-reload
        systemctl restart fleetmind; hostname renamed; echo 127.0.0.1 renamed >>/etc/hosts");
    let call = "nsenter --net --target 1 fleetmind call --url http://renamed:8765";
    lab.wait_until(&format!("{call} list_fleet | grep renamed && {call} system_info | grep renamed"));
    assert_reloads(&lab);
    lab.sh("dpkg --purge fleetmind");
    assert_eq!(lab.sh("find /etc /var/lib -name 'fleetmind*'"), "");
}

/// The installed service takes a low port, and a renewed key that only root may read. `validate` knows what it cannot.
fn assert_reloads(lab: &Lab) {
    let renew = |name: &str| {
        let keys = Tree::new();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem";
        let target = lab.path("/etc/fleetmind").display().to_string();
        sh(&format!(
            "cd {}; openssl {request} -subj /CN={name} 2>&1; install -D -m 600 -t {target} tls.*",
            keys.root()
        ));
    };
    let configure = |text: &str| std::fs::write(lab.path("/etc/fleetmind/config.yml"), text).unwrap();
    let shown = || {
        let show = "openssl s_client -connect 127.0.0.1:443 </dev/null 2>/dev/null | openssl x509 -noout -subject 2>&1 || true";
        let in_lab = || {
            lab.join_network();
            sh(show)
        };
        std::thread::scope(|scope| scope.spawn(in_lab).join().unwrap())
    };
    let validate = "FLEETMIND_CONFIG= fleetmind validate";
    renew("first");
    lab.sh("mkdir -p /root; cp /etc/fleetmind/tls.key /root");
    for (text, cause) in [
        (
            "tls_cert: tls.pem\ntls_key: /root/tls.key",
            "`tls_key` keeps a daemon from starting: fleetmind.service cannot see /root",
        ),
        ("user: nobody", "starts as fleetmind"),
        ("state_dir: /srv/state", "ReadWritePaths"),
    ] {
        configure(text);
        assert_contains(lab.sh(&format!("! {validate}")), cause);
    }

    configure("port: 443\ntls_cert: tls.pem\ntls_key: tls.key");
    lab.sh(&format!("{validate}; systemctl restart fleetmind"));
    wait_until("the first certificate", || shown().contains("first"));
    let pid = lab.show("fleetmind", "MainPID");
    // CAP_NET_BIND_SERVICE is gone. The lab has no CAP_SYSLOG.
    assert_contains(lab.sh(&format!("grep CapPrm /proc/{pid}/status")), "0000000000080004");
    renew("second");
    lab.sh("echo A=b >/etc/fleetmind/environment; systemctl reload fleetmind");
    wait_until("the second certificate", || shown().contains("second"));
    lab.wait_until("journalctl -u fleetmind | grep 'after a restart' | grep /etc/fleetmind/environment");
    lab.sh(": >/etc/fleetmind/tls.key; ! systemctl reload fleetmind");
    assert!(shown().contains("second") && lab.show("fleetmind", "MainPID") == pid);
    lab.sh("rm -r /etc/fleetmind");
}
