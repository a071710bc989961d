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
    for secret in ["walnut", "Gooseberry7", "482915", "pä#ss!w@rd"] {
        for (path, sample) in samples() {
            assert_same_lines(&redacted(path, &filled(sample, secret)), &sample.replace(['§', '¶'], REDACTED));
        }
    }
}

/// The signs beside such a value may be part of it, so more of its line may be hidden.
#[test]
fn a_generated_secret_takes_no_other_line_with_it() {
    for (path, sample) in samples() {
        assert_only_secret_lines_change(sample, "Zk3vQ9xT2mWb7LpR5nYc8HdF", &Path::new("/").join(path));
    }
}

#[track_caller]
fn assert_only_secret_lines_change(sample: &str, secret: &str, path: &Path) {
    for (line, clean) in sample.lines().zip(config(path, &filled(sample, secret)).lines()) {
        assert!(!clean.contains(secret) && (line.contains(['§', '¶']) || line == clean), "{path:?}: {clean}");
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
            for secret in ["walnut", "Zk3vQ9xT2mWb7LpR5nYc8HdF"] {
                assert_only_secret_lines_change(sample, secret, path);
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
        "$passwords['ann'] = 'walnut';",
        "password: wal\n\n  nut",
        "auth:\n  value: walnut",
        "secrets:\n  sql_server: walnut",
        "chpasswd:\n  list: |\n    root:walnut",
        "stringData:\n  db: walnut",
        "read -r PASSWORD <<< walnut",
        "<key>Password</key><string>walnut</string>",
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
fn a_key_is_not_let_off_for_ending_like_a_harmless_one() {
    let keys = "standby_pass StandbyPass flask_pass example_com_pass PROXY_PASS opensearch_passwd PGPASSWD mongo_auth X-Auth \
        old_pwd ghost_key daemon_key password_rsync PASSWORD_SQLSERVER password_user PASSWORD_SERVICE_ACCOUNT";
    for key in keys.split(' ') {
        assert_eq!(plain(&format!("{key} = walnut")), format!("{key} = {REDACTED}"));
    }
}

#[test]
fn a_hidden_closing_quote_does_not_take_the_next_lines_with_it() {
    assert_eq!(plain("password = \"wal\"nut\nport = 80\n"), "password = \"[redacted]\nport = 80\n");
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
        "Summer2024!",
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
fn few_random_values_pass_for_names() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::new(seeded());
    let (small, capitals, digits) = ("abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789");
    let plain_characters = [small, capitals, digits].concat();
    for (form, alphabet, length, most_missed) in [
        ("letters and digits", plain_characters.clone(), 12, 80),
        ("letters and digits", plain_characters.clone(), 20, 5),
        ("base64", plain_characters.clone() + "+/", 32, 2),
        ("hexadecimal", [digits, "abcdef"].concat(), 32, 0),
        ("small letters", small.to_owned(), 24, 100),
        ("letters, digits and signs", plain_characters + "!#$%&()*+,-./:;<=>?@[]^_{|}~", 20, 150),
    ] {
        let values = prop::collection::vec(prop::sample::select(Vec::from_iter(alphabet.chars())), length)
            .prop_map(String::from_iter);
        let values = Vec::from_iter((0..1000).map(|_| values.new_tree(&mut runner).unwrap().current()));
        let clean = plain(&String::from_iter(values.iter().map(|value| format!("colour = {value}\n"))));
        let shows_half =
            |(value, line): &(&String, &str)| (0..=length / 2).any(|at| line.contains(&value[at..at + length / 2]));
        let missed = values.iter().zip(clean.lines()).filter(shows_half).count();
        println!("{length} {form}: {missed} of 1,000 are missed");
        assert!(missed <= most_missed);
    }
}

#[test]
fn odd_names_stay() {
    let text = "iface enp0s20f0u1u2 inet6 static\naddress 2001:db8:85a3:8d3:1319:8a2e:370:7348\nhwaddress 52:54:00:e3:0c:3c\n\
        ssl_ciphers ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-CHACHA20-POLY1305:!aNULL:!PSK:!RC4;\nSSLOptions +ExportCertData\n\
        JAVA_OPTS=-Xmx512m -XX:+UseG1GC -XX:MaxGCPauseMillis=200\nLogFormat \"%h %l %u %t\" common\nsuffix %Y%m%dT%H%M%SZ\n\
        server ec2-203-0-113-25.eu-west-1.compute.amazonaws.com:5432\nlinux /vmlinuz-6.1.0-18-amd64 x86_64-linux-gnu\n\
        image: app@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\n";
    assert_same_lines(&plain(text), text);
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
        "PASSWORD_SERVER=walnut",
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

#[test]
fn deeply_nested_and_unclosed_values_keep_their_lines() {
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
        let text = piece.repeat(10_000 / piece.len());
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
