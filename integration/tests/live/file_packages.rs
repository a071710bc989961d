//! `package` and `differs_from_package`, against `dpkg --verify` and `rpm -V` on packages that they really installed.

use std::collections::BTreeSet;

use crate::support::*;

fn listing(tree: &Tree) -> Value {
    tree.call(
        "list_files",
        json!({"path": "/", "depth": 4, "limit": 1000, "fields": "path,package,differs_from_package"}),
    )
}

fn paths_that(result: &Value, differ: bool) -> BTreeSet<String> {
    let chosen = rows(result).iter().filter(|row| row["differs_from_package"] == differ);
    chosen.map(|row| row["path"].as_str().unwrap().to_owned()).collect()
}

/// The paths in a verifier's lines, as they are once /bin is followed.
fn reported(output: &str) -> BTreeSet<String> {
    let path = |line: &str| {
        line[line.find('/').unwrap()..].replacen("/bin/", "/usr/bin/", usize::from(line.contains(" /bin/")))
    };
    output.lines().map(path).collect()
}

#[test]
fn the_files_that_differ_are_those_that_dpkg_reports() {
    let (tree, work) = (Tree::new().dir("usr/bin").link("bin", "usr/bin").dir("var/lib/dpkg"), Tree::new());
    let (root, work) = (tree.root(), work.root());
    sh(&format!(
        r#"cd {work}
        package() {{
            local name=$1; shift; mkdir -p $name/DEBIAN
            printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n' $name >$name/DEBIAN/control
            for file; do mkdir -p "$name/${{file%/*}}"; echo "$name $file" >"$name/$file"; done
            (cd $name; find . -type f -path './etc/*' -printf '/%P\n' >DEBIAN/conffiles
             find . -type f ! -path './etc/*' ! -path './DEBIAN/*' -printf '%P\0' | xargs -0 md5sum >DEBIAN/md5sums)
            dpkg-deb -Znone --build $name >/dev/null; dpkg --root={root} --log=/dev/null --install $name.deb >/dev/null
        }}
        divert() {{ dpkg-divert --root={root} --no-rename --quiet "$@"; }}
        divert --package wrapper --divert /usr/bin/tool.real /usr/bin/tool; divert --local --divert /usr/bin/moved.distrib /usr/bin/moved
        package app bin/{{old,old-edited}} usr/bin/{{tool,moved,edited,replaced,touched}} 'usr/share/app/two words' etc/app/{{kept,edited,'a b',secret}}.conf
        package wrapper usr/bin/tool
        cd {root}; echo own >usr/bin/moved; touch usr/bin/touched; chmod 600 etc/app/secret.conf
        for file in usr/bin/{{old-edited,edited,tool.real}} etc/app/{{edited,'a b'}}.conf; do echo more >>"$file"; done
        ln -sf edited usr/bin/replaced"#
    ));
    let result = listing(&tree);
    // dpkg 1.21 does not verify a file that is diverted, so the edit of that one is added here.
    let by_dpkg = sh(&format!("dpkg --root={root} --verify | sed '/tool$/d'; echo /usr/bin/tool.real"));
    assert_eq!(paths_that(&result, true), reported(&by_dpkg));
    assert_eq!((paths_that(&result, true).len(), paths_that(&result, false).len()), (6, 6), "{result}");
    for (path, package) in [
        ("/usr/bin/old", json!("app")),
        ("/usr/bin/tool", json!("wrapper")),
        ("/usr/bin/tool.real", json!("app")),
        ("/usr/bin/moved.distrib", json!("app")),
        ("/usr/bin/moved", Value::Null),
        ("/etc/app", json!("app")),
        ("/usr", Value::Null),
    ] {
        assert_eq!(row(&result, "path", path)["package"], package, "{path}");
    }
    // To call it unchanged would tell that it still has the default password.
    assert_eq!(
        *row(&result, "path", "/etc/app/secret.conf"),
        json!({"path": "/etc/app/secret.conf", "package": "app"})
    );
    assert_unavailable(&result, "/etc/app/secret.conf", "outside the readable set");
    sh(&format!("chmod 700 {root}/usr/bin"));
    assert_eq!(*row(&listing(&tree), "path", "/usr/bin/old"), json!({"path": "/usr/bin/old", "package": "app"}));
}

#[test]
fn the_files_that_differ_are_those_that_rpm_reports_with_each_digest() {
    let spec = "Name: app\nVersion: 1\nRelease: 1\nSummary: x\nLicense: MIT\nBuildArch: noarch\n%description\nx\n\
        %install\ncd %{buildroot}; mkdir -p bin etc usr/share/app\n\
        for file in bin/kept bin/edited etc/kept.conf etc/edited.conf etc/ghost usr/share/app/cache; do echo $file >$file; done\n\
        ln -s kept bin/link; ln -s kept bin/relinked\n\
        %files\n/bin/*\n%config /etc/*.conf\n%ghost /etc/ghost\n%verify(not md5 size mtime) /usr/share/app/cache\n";
    for algorithm in [1, 2, 8, 10] {
        let (tree, work) = (Tree::new().dir("usr/bin").link("bin", "usr/bin"), Tree::new().file("spec", spec));
        let rpm = format!("rpm --root {} --dbpath /var/lib/rpm", tree.root());
        sh(&format!(
            "cd {}; rpmbuild --quiet -bb --define \"_topdir $PWD\" --define '_binary_filedigest_algorithm {algorithm}' spec
             {rpm} --install --nodeps RPMS/noarch/*; cd {}
             for file in bin/edited etc/edited.conf etc/ghost usr/share/app/cache; do echo more >>$file; done
             touch bin/kept; ln -sf edited bin/relinked",
            work.root(),
            tree.root()
        ));
        let result = listing(&tree);
        let by_rpm = sh(&format!("{rpm} -V --nodeps app | grep -E '^(..5|....L)' || true"));
        assert_eq!(paths_that(&result, true), reported(&by_rpm));
        assert_eq!((paths_that(&result, true).len(), paths_that(&result, false).len()), (3, 3), "{result}");
        assert_eq!(*row(&result, "path", "/etc/ghost"), json!({"path": "/etc/ghost", "package": "app"}));
    }
}

#[test]
fn this_machines_own_shell_is_from_the_package_that_dpkg_names() {
    let result = call("list_files", json!({"path": "/bin/bash", "fields": "package,differs_from_package"}));
    assert_eq!(sh("dpkg --verify bash | grep bin/bash$ || true"), "");
    assert_eq!(result["rows"], json!([{"package": "bash", "differs_from_package": false}]));
}
