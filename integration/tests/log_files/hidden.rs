//! Secrets that no rule for one line finds, and files that only pass for logs.

use super::*;

const FORMS: [&str; 8] = [
    "ALTER USER a PASSWORD\n\t'SECRET';",
    "config:\n  password: |\n    SECRET",
    "env:\n  - name: DB_PASSWORD\n    value: SECRET",
    "dump\n  [\"password\"]=>\n  string(9) \"SECRET\"",
    "sent\n <password>\n  SECRET\n </password>",
    "got\n  \"credentials\": {\n    \"bob\": \"SECRET\"\n  }",
    r#""POST /api HTTP/1.1" 200 12 "{\x22password\x22:\x22SECRET\x22}""#,
    "Query SELECT pgp_sym_decrypt(card, 'SECRET') FROM cards",
];

#[test]
fn neither_a_row_nor_a_cursor_depends_on_a_secret() {
    for form in FORMS {
        let tree = host();
        let [one, other] = ["sunflower", "dandelion"].map(|secret| {
            let text = format!("2026-01-31T08:00:00Z {}\n2026-01-31T08:00:01Z ok\n", form.replace("SECRET", secret));
            std::fs::create_dir_all(tree.path("var/log")).unwrap();
            std::fs::write(tree.path("var/log/app.log"), text).unwrap();
            [json!({"lines": 1}), json!({}), json!({"match": "sunflower"})].map(|arguments| app_log(&tree, arguments))
        });
        assert!(one[0]["cursor"].is_string());
        assert_eq!(one, other);
    }
}

#[test]
fn a_config_a_script_or_a_shadow_file_among_the_logs_is_not_read_as_one() {
    let tree = with_app_log("started\n")
        .files("var/log", "app.conf=bindpw sunflower|app.conf.bak=bindpw sunflower|old.yml=bindpw sunflower")
        .file("var/log/rotate-log", "#!/bin/sh\nsunflower\n")
        .file("var/log/accounts", "root:sunflower:19000:0:99999:7:::\n");
    sh(&format!("cd {}/var/log; gzip old.yml accounts", tree.root()));
    for name in ["app.conf", "app.conf.bak", "old.yml.gz", "rotate-log", "accounts.gz"] {
        let result = tree.call("read_log", json!({"path": format!("/var/log/{name}")}));
        assert!(rows(&result).is_empty() && result["unavailable"][0]["kind"] == "forbidden", "{result}");
    }
    assert_eq!(messages(&tree.call("read_log", json!({}))), ["started"]);
}
