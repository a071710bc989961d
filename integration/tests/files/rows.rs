//! The rows of the set that rest on processes and services, and the row of what is never read.

use super::*;

const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

#[test]
fn a_log_elsewhere_is_in_the_set_while_a_process_that_could_read_it_writes_it() {
    in_each_way(|stage| {
        stage.sh(r#"mkdir -p $R/srv/shop $R/run/user/1; cd $R/srv/shop
            touch own.log roots.log read.log idle.log 000123.log replaced.log notes $R/run/user/1/a.log
            chown 65534 *; chown 0 roots.log; chmod 600 *"#);
        let held =
            "3>>own.log 4>>roots.log 5<read.log 6>>000123.log 7>>replaced.log 8>>notes 9>>../../run/user/1/a.log";
        let script = format!("cd {}/srv/shop; exec {AS_NOBODY} sleep 600 {held}", stage.root);
        let writer = Process::running("sleep", &mut shell(&script));
        stage.sh("cd $R/srv/shop; mv replaced.log old; touch replaced.log");
        stage.assert_kind("/srv/shop/own.log", "other_log");
        let not_written = "/srv/shop/roots.log /srv/shop/read.log /srv/shop/idle.log /srv/shop/replaced.log";
        stage.assert_refused(not_written, "open for writing");
        stage.assert_refused("/srv/shop/000123.log /srv/shop/notes /run/user/1/a.log", "outside the readable set");
        drop(writer);
        stage.assert_refused("/srv/shop/own.log", "open for writing");
    });
}

fn read(tree: &Tree, path: &str) -> Value {
    tree.call("read_file", json!({"path": path}))
}

#[track_caller]
fn assert_given(tree: &Tree, paths: &str, kind: &str) {
    for path in paths.split_whitespace() {
        let result = read(tree, path);
        assert_eq!(result["kind"], kind, "{path}: {result}");
    }
}

#[track_caller]
fn assert_all_refused(tree: &Tree, paths: &str, why: &str) {
    paths.split_whitespace().for_each(|path| assert_refused(&read(tree, path), why));
}

fn with_files(tree: Tree, paths: &str) -> Tree {
    paths.split_whitespace().fold(tree, |tree, path| tree.file(&path[1..], "port = 1\n"))
}

fn shop(unit: &str) -> Tree {
    Tree::new()
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\nshop:x:700:700::/srv/shop:/bin/sh\n")
        .file("etc/group", "shop:x:700:\nweb:x:701:shop\n")
        .file("etc/systemd/system/shop.service", format!("[Service]\n{unit}"))
}

#[test]
fn a_unit_leads_to_its_script_its_directory_and_what_its_arguments_and_config_name() {
    let unit = "WorkingDirectory=/srv/shop\nExecStartPre=/usr/local/bin/prepare --token-file /data/plain\n\
        ExecStart=/usr/bin/python3 /opt/shop/app.py --config=/data/shop.yml";
    let given = "/opt/shop/app.py /opt/shop/beside.py /srv/shop/settings.ini /usr/local/bin/prepare /data/shop.yml \
        /data/rules.lua /data/sites/a.conf /data/linked.conf";
    let outside = "/opt/shop/deeper/a.py /srv/shop/data/a.ini /usr/local/bin/other /data/other /data/plain \
        /data/sites/b.txt /data/commented";
    let tree = with_files(with_files(shop(unit), given), outside)
        .file("data/shop.yml", "rules: /data/rules.lua\n# old: /data/commented\n")
        .file("etc/shop/conf.d/a.conf", "include /data/sites/*.conf;\n")
        .link("etc/shop/sites-enabled/a", "/data/linked.conf")
        .link("etc/shop/stray", "/data/other")
        .link("srv/shop/escape", "/data/other")
        .files("srv/shop", "closed.ini=a|.pgpass=b|job.log=c")
        .mode("srv/shop/closed.ini", 0o640);
    assert_given(&tree, given, "service_file");
    assert_given(&tree, "/srv/shop/job.log", "other_log");
    assert_all_refused(&tree, &format!("{outside} /srv/shop/escape /etc/shop/stray"), "outside the readable set");
    assert_all_refused(&tree, "/srv/shop/closed.ini", "not public");
    assert_all_refused(&tree, "/srv/shop/.pgpass", "never read");
}

#[test]
fn a_definition_that_a_user_can_change_leads_nowhere() {
    let units = "etc/systemd/system";
    for (change, path) in [
        (format!("chown 700 {units}/shop.service"), "/opt/shop/run"),
        (format!("chmod o+w {units}/shop.service"), "/opt/shop/run"),
        (format!("chgrp 700 {units}; chmod g+w {units}"), "/opt/shop/run"),
        (format!("chown 700 {units}/shop.service.d/a.conf"), "/opt/shop/run"),
        (format!("mv {units}/shop.service srv; chown 700 srv; ln -s /srv/shop.service {units}"), "/opt/shop/run"),
        ("chown 700 data/shop.yml".to_owned(), "/data/named"),
        ("chown -h 700 srv/current".to_owned(), "/srv/release/a"),
    ] {
        let tree = shop("ExecStart=/opt/shop/run -c /data/shop.yml")
            .file(&format!("{units}/shop.service.d/a.conf"), "[Service]\nWorkingDirectory=/srv/current")
            .link("srv/current", "release");
        let tree = with_files(tree, "/opt/shop/run /data/named /srv/release/a").file("data/shop.yml", "a: /data/named");
        assert_given(&tree, path, "service_file");
        sh(&format!("cd {}; {change}", tree.root()));
        assert_all_refused(&tree, path, "outside the readable set");
    }
}

#[test]
fn an_environment_file_gives_names_and_plain_settings_if_its_service_could_read_it() {
    let unit = "User=shop\nWorkingDirectory=/srv/shop\nEnvironmentFile=/etc/shop/settings\n\
        EnvironmentFile=-/etc/shop/roots\nEnvironmentFile=/etc/shop/link";
    let text = format!("DB_HOST=db-1\nGREETING={CANARY}\n{CANARY}\n");
    let files = ["etc/shop/settings", "etc/shop/roots", "etc/shop/target", "srv/shop/.env", "srv/other/.env"];
    let tree = files.iter().fold(shop(unit), |tree, file| tree.file(file, &text).mode(file, 0o640));
    let tree = tree.link("etc/shop/link", "target");
    sh(&format!("cd {}; chgrp 701 etc/shop/settings etc/shop/target; chown 700 srv/*/.env", tree.root()));
    for path in ["/etc/shop/settings", "/srv/shop/.env"] {
        let result = read(&tree, path);
        assert_fields(&result, json!({"kind": "environment_file", "total_lines": 3}));
        assert_contains(result["text"].as_str().unwrap(), "DB_HOST=db-1\nGREETING=");
        assert!(!result.to_string().contains("canary"), "{result}");
    }
    assert_all_refused(&tree, "/etc/shop/roots", "its service's user may not read");
    assert_all_refused(&tree, "/etc/shop/link /etc/shop/target", "not public");
    assert_all_refused(&tree, "/srv/other/.env", "outside the readable set");
}

#[test]
fn an_instance_of_a_template_leads_to_its_own_files() {
    let tree = with_files(Tree::new(), "/srv/eu/a.ini /srv/us/a.ini")
        .file("usr/lib/systemd/system/shop@.service", "[Service]\nWorkingDirectory=/srv/%i")
        .link("etc/systemd/system/multi-user.target.wants/shop@eu.service", "/usr/lib/systemd/system/shop@.service");
    assert_given(&tree, "/srv/eu/a.ini", "service_file");
    assert_all_refused(&tree, "/srv/us/a.ini", "outside the readable set");
}

#[test]
fn a_cron_job_leads_to_its_script_unless_it_is_a_users_own() {
    let tree = with_files(shop(""), "/opt/backup/run.sh /opt/backup/exclude.txt /data/list /opt/mine/run.sh")
        .file("etc/cron.d/backup", "0 3 * * * shop /opt/backup/run.sh --from /data/list\n")
        .file("var/spool/cron/crontabs/shop", "0 3 * * * /opt/mine/run.sh\n")
        .mode("var/spool/cron/crontabs/shop", 0o600);
    sh(&format!("chown 700 {}/var/spool/cron/crontabs/shop", tree.root()));
    assert_given(&tree, "/opt/backup/run.sh /opt/backup/exclude.txt /data/list", "service_file");
    assert_all_refused(&tree, "/opt/mine/run.sh /var/spool/cron/crontabs/shop", "outside the readable set");
}

#[test]
fn a_container_leads_to_what_is_bound_into_it_but_not_to_its_secrets_or_its_data() {
    let binds = [
        ("/srv/one.yml", "/app/config.yml"),
        ("/srv/nginx", "/etc/nginx"),
        ("/srv/data", "/data"),
        ("/srv/plain", "/run/secrets/db"),
        ("/", "/host"),
    ];
    let bind = |(source, destination): (&str, &str)| {
        (destination.to_owned(), json!({"Type": "bind", "Source": source, "Destination": destination}))
    };
    let (id, mounts) = ("ab".repeat(32), Value::from_iter(binds.map(bind)));
    let state = json!({"ID": id, "Name": "/web", "State": {}, "Config": {}, "MountPoints": mounts});
    let given = "/srv/one.yml /srv/nginx/conf.d/a.conf /srv/data/top.ini";
    let outside = "/srv/two.yml /srv/data/uploads/a.txt /srv/plain /top.txt";
    let tree = with_files(with_files(Tree::new(), given), outside)
        .file(&format!("var/lib/docker/containers/{id}/config.v2.json"), state.to_string());
    assert_given(&tree, given, "service_file");
    assert_all_refused(&tree, outside, "outside the readable set");
}

#[test]
fn a_real_private_key_is_known_under_any_name_and_even_if_it_is_allowed() {
    let tree = Tree::new().dir("etc").dir("var/log").file("config.yml", "files: {allow: [/]}");
    sh(&format!(
        "cd {}/etc; openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout plain -out cert.pem 2>&1
        openssl ecparam -genkey -name prime256v1 | openssl ec -aes128 -passout pass:abcd -out encrypted 2>&1
        openssl pkey -in plain -outform DER -out binary; cat cert.pem plain >bundle.pem; cp plain ../var/log/syslog
        (echo 'tls: |'; sed 's/^/  /' plain) >inline.yml; chmod 644 *",
        tree.root()
    ));
    let read = |path: &str| {
        let mut command = tree.under(fleetmind());
        command.env("FLEETMIND_CONFIG", tree.path("config.yml"));
        call_with(command, "read_file", json!({"path": path}))
    };
    for path in ["/etc/plain", "/etc/encrypted", "/etc/bundle.pem", "/etc/inline.yml", "/var/log/syslog"] {
        assert_refused(&read(path), "files with a private key are never read");
    }
    assert_refused(&read("/etc/binary"), "not text");
    assert_contains(read("/etc/cert.pem")["text"].as_str().unwrap(), "BEGIN CERTIFICATE");
}

#[test]
fn a_public_environment_file_and_its_copies_give_no_more_than_a_private_one() {
    let paths = "/etc/default/shop /etc/default/shop.bak /srv/shop/.env-old /srv/shop/.env2 /srv/shop/env.bak";
    let stage = |tree: Tree, path: &str| tree.file(&path[1..], "STRIPE=sunflower\nPORT=80\n");
    let tree = paths.split(' ').fold(shop("EnvironmentFile=/etc/default/shop\nWorkingDirectory=/srv/shop"), stage);
    for path in paths.split(' ') {
        let expected = json!({"kind": "environment_file", "text": "STRIPE=[redacted]\nPORT=80\n"});
        assert_fields(&tree.call("read_file", json!({"path": path})), expected);
    }
}
