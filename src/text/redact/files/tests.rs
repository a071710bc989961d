use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// Model-labelled files, each after a line with its path. `§` marks a secret, and `¶` one that may hold blanks.
fn samples() -> impl Iterator<Item = (&'static Path, &'static str)> {
    let files = include_str!("../samples/files.txt").split("== /").skip(1);
    files.map(|file| file.split_once('\n').unwrap()).map(|(path, text)| (Path::new(path), text))
}

fn redacted(path: &Path, text: &str) -> String {
    config(&Path::new("/").join(path), text)
}

fn plain(text: &str) -> String {
    config(Path::new("/etc/app.conf"), text)
}

fn filled(sample: &str, secret: &str) -> String {
    sample.replace('§', secret).replace('¶', &format!("{secret} {secret}"))
}

#[track_caller]
fn assert_same_lines(actual: &str, expected: &str) {
    let differing = Vec::from_iter(actual.split('\n').zip(expected.split('\n')).filter(|(a, b)| a != b));
    assert!(differing.is_empty() && actual.len() == expected.len(), "{differing:#?}");
}

#[test]
fn exactly_the_secrets_go_whatever_their_length() {
    for secret in ["walnut", "Gooseberry7", "Zk3vQ9xT2mWb7LpR5nYc8HdF", "482915", "pä#ss!w@rd"] {
        for (path, sample) in samples() {
            assert_same_lines(&redacted(path, &filled(sample, secret)), &sample.replace(['§', '¶'], REDACTED));
        }
    }
}

/// The canary test reads these through the tools, which refuse some of the files whole. Here all of them are redacted.
#[test]
fn real_services_lose_their_secrets_and_keep_their_other_lines() {
    for batch in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/integration/tests/canaries/samples")).unwrap()
    {
        let batch = format!("\n{}", std::fs::read_to_string(batch.unwrap().path()).unwrap());
        for (heading, sample) in batch.split("\n== ").filter_map(|file| file.split_once('\n')) {
            let path = Path::new(heading.split_once(' ').unwrap().1);
            for (line, clean) in sample.lines().zip(config(path, &filled(sample, "walnut")).lines()) {
                assert!(
                    !clean.contains("walnut") && (line.contains(['§', '¶']) || line == clean),
                    "{heading}: {clean}"
                );
            }
        }
    }
}

#[test]
fn line_ends_a_byte_order_mark_and_letter_case_make_no_difference() {
    for (path, sample) in samples() {
        let text = filled(sample, "walnut");
        let clean = redacted(path, &text);
        for line_end in ["\r\n", "\r"] {
            let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', line_end));
            assert_eq!(redacted(path, &saved(&text)), saved(&clean));
        }
        let with_case = |change: fn(&str) -> String| {
            let keys = ["password", "secret", "token", "Password", "PASSWORD"];
            redacted(path, &keys.iter().fold(text.clone(), |text, key| text.replace(key, &change(key))))
        };
        for text in [with_case(str::to_uppercase), with_case(str::to_lowercase)] {
            assert!(!text.contains("walnut"), "{text}");
        }
    }
    for line in ["PASSWORDAUTHENTICATION NO", "passwordauthentication no", "proxypass / http://app/"] {
        assert_eq!(plain(line), line);
    }
}

#[test]
fn a_password_may_hold_the_signs_of_its_syntax() {
    for line in [
        "password = #walnut",
        "password = wal #nut",
        "password = wal;nut",
        "password = {wal:nut}",
        "password = [walnut",
        "password = $walnut",
        "password = /walnut/x",
        "password = ${DB_PASSWORD:-walnut}",
        r#"password = "wal\"nut""#,
        r#"password = "wal"nut"#,
        "password = 'wal''nut'",
        "password = 'wal' . 'nut';",
        r#"run PASSWORD='wal'"'"'nut' now"#,
        r#"run "PASSWORD="walnut now"#,
        r"run PASSWORD=wal\ nut now",
        "password wal=nut",
        "password wal\\\nnut",
        "password: &shared walnut",
        "password\u{a0}= walnut",
        "password = \"wal\nnut",
        "<password>wal<b>nut</password>",
        "<password><![CDATA[wal</a>nut]]></password>",
        "tokens: [wal, nut]",
        "tokens: [wal,\n  nut]",
        "x: {tokens: [wal, nut]}",
        "DB=${DB_PASSWORD:-walnut}",
    ] {
        let clean = plain(line);
        assert!(!clean.contains("wal") && !clean.contains("nut"), "{line} became {clean}");
    }
}

#[test]
fn the_blanks_after_a_secret_do_not_show_its_length() {
    assert_eq!(plain("pass = \"a1\"      # mail"), plain("pass = \"a123456\" # mail"));
}

#[test]
fn what_looks_generated_is_hidden_whatever_its_key() {
    for value in [
        "Zk3vQ9xT2mWb7LpR5nYc8HdF",
        "x7Kp2mQ9vL",
        "k9#Lp;2(vQ=x7Wd",
        "q8zk2v7xw4m9t3hb",
        "9f86d081884c7d659a2feaa0c55ad015",
        "6f1c9a52-3d7e-4b08-9a41-c2e85d70b3f6",
        "3q2+7wX/k9Lm0PzR4tYv8A==",
        "{SSHA}walnut",
        "$2y$10$walnutwalnut",
        "SCRAM-SHA-256$4096:walnut$walnut:walnut",
        "md5a3556571e93b0d20722ba62be61e8c2d",
    ] {
        for form in ["colour = §", "colour=§", "colour §;", "<colour>§</colour>", "  - \"§\"", "# §"] {
            assert_eq!(plain(&form.replace('§', value)), form.replace('§', REDACTED), "{value}");
        }
    }
    assert_eq!(plain("url https://example.org/in/q8zk2v7xw4m9t3hb/x"), "url https://example.org/in/[redacted]/x");
}

#[test]
fn a_pem_block_is_hidden_line_by_line() {
    let block = |mark: &str, line: &str| {
        format!(
            "{mark}-----BEGIN EC PRIVATE KEY-----\n{mark}{line}\n{mark}{line}\n{mark}-----END EC PRIVATE KEY-----\nport 1"
        )
    };
    for mark in ["", "    ", "# "] {
        assert_eq!(plain(&block(mark, "walnut")), block(mark, REDACTED));
    }
    assert_eq!(plain("-----BEGIN PRIVATE KEY-----\nwalnut\n"), "-----BEGIN PRIVATE KEY-----\n[redacted]\n");
}

#[test]
fn an_environment_file_shows_names_and_plain_settings_alone() {
    let sample = "DB_HOST=db.example.org\nexport DB_PORT=\"5432\" # §\nLD_PRELOAD=libjemalloc.so.2\nDEBUG=false\nEMPTY=\n\n\
        MAX_CONNECTIONS=100\nTLS_KEY=/etc/app/site.key\nKAFKA_BROKERS=one:9092,two:9092\nRAILS_ENV=production\n\
        DATABASE_URL=postgres://§@db:5432/main\nHOOK_URL=https://example.org/§\nSTRIPE=§\nSMTP_LOGIN=¶\nPASSWORD=§\n\
        # OLD_LOGIN=§\n# ¶\n§\n";
    assert_same_lines(&environment_file(&filled(sample, "walnut")), &sample.replace(['§', '¶'], REDACTED));
    for text in [
        "walnut=1",
        "PIN=482915",
        "DB_HOST=app:walnut@db",
        "DB_HOST=db walnut",
        "DB_HOST=\"db\"walnut",
        "PROXY=app:walnut",
        "DB_PORT=walnut",
        "DATABASE_URL=postgres://db/main?walnut=1",
        "DATABASE_URL=postgres://app:wal/nut@walnut@db/main",
        "NOTE=\"one\nWALNUT=1\n\"",
        "NOTE=one\\\nWALNUT=1",
        "WALNUT==",
        "KEY=-----BEGIN PRIVATE KEY-----\nWALNUT=\n-----END PRIVATE KEY-----",
    ] {
        let clean = environment_file(text).to_lowercase();
        assert!(!clean.contains("nut") && !clean.contains("482915"), "{text} became {clean}");
    }
}

/// If the cost grew with the square of the size, each of these would take many minutes.
#[test]
fn long_and_repetitive_files_are_no_trap() {
    let pieces = [
        "key a ",
        "pass:\n ",
        "secrets: { ",
        "<password>",
        "token=\\\"",
        "value=",
        "# auth:\n",
        "key=[ ",
        "pw=no,",
        "\\\n",
    ];
    for piece in pieces {
        let text = piece.repeat(100_000 / piece.len());
        assert_eq!(plain(&text).matches('\n').count(), text.matches('\n').count());
    }
}

fn odd_text() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    let pieces = [
        "password", "key", "secrets", "value", "name", "TOKEN", "DB_HOST", "--pass", "user", "walnut", "é", "\u{a0}", "\u{feff}",
        "=", " = ", ":", ": ", " ", "  ", "\t", "\n", "\n", "\n  ", "\r\n", "\r", "\\", "\"", "'", "`", "#", "# ", ";", ",", "- ",
        "|", "{", "}", "[", "]", "(", ")", "<", ">", "</", "<<", "EOF", "$", "$(", "@", "://", "/", REDACTED, "<password>",
        "</password>", "-----BEGIN KEY-----", "-----END ", "x7Kp2mQ9vL", "[users]",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..40).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn lines_are_kept_and_a_second_redaction_changes_nothing(text in prop_oneof![4 => odd_text(), 1 => any::<String>()]) {
        let line_ends = |text: &str| String::from_iter(text.matches(['\r', '\n']));
        for path in ["/etc/app.conf", "/etc/app.sh", "/etc/userlist.txt", "/etc/secrets.yml", "/etc/token", "/etc/passwd"] {
            let clean = config(Path::new(path), &text);
            prop_assert_eq!(line_ends(&clean), line_ends(&text));
            prop_assert_eq!(config(Path::new(path), &clean), clean);
        }
        let clean = environment_file(&text);
        prop_assert_eq!(line_ends(&clean), line_ends(&text));
        prop_assert_eq!(environment_file(&clean), clean);
    }

    #[test]
    fn no_text_before_a_setting_lets_its_secret_through(text in odd_text()) {
        let clean = plain(&format!("{text}\npassword = swordfish\n"));
        prop_assert!(!clean.contains("swordfish"), "{}", clean);
    }
}
