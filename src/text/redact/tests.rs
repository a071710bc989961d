use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// `§` marks the secret.
const COMMANDS: &[&str] = &[
    "app --password=§ --port 80",
    "app --password § --port 80",
    "app --db-pass § run",
    "app -token §",
    "app --api-key=§",
    "app --clientSecret=§",
    "java -Dspring.datasource.password=§ -jar app.jar",
    "java -Djavax.net.ssl.keyStorePassword=§ Main",
    "env PGPASSWORD=§ psql",
    "env AWS_SECRET_ACCESS_KEY=§ SECRET_KEY_BASE=§ MYSQL_PWD=§ app",
    "psql postgres://app:§@db:5432/main",
    "app --url=redis://:§@cache:6379/0",
    "fleetmind --nats-url=nats://§@one,tls://§@two",
    "app --brokers amqp://a:§@one,amqp://b:§@two",
    "app jdbc:postgresql://db/main?user=app&password=§&ssl=true",
    "exporter --dsn app:§@tcp(db:3306)/",
    "app Server=db;Pwd=§;Database=main",
    "mount -t cifs -o user=me,password=§,vers=3.0 //nas/x /mnt",
    "/usr/bin/mysql -uroot -p§ main",
    "sudo mysqldump -p§ main",
    "sshpass -p § ssh host",
    "redis-cli -a § ping",
    "redis-server --requirepass §",
    "ipmitool -U admin -P § chassis status",
    "curl -u me:§ https://example.org",
    "curl --user me:§ https://example.org",
    "smbclient -U me%§ //nas/x",
    "beam.smp -setcookie § -name a",
    "openssl rsa -passin §",
    "docker login -p § registry",
    "tailscale up --authkey=§",
    "env SSHPASS=§ ROOTPW=§ app --dbpass § --bindpw § --masterkey=§ --api-keys=§",
    "curl -fsSLu me:§ --proxy-user me:§ -x me:§@proxy:3128 https://example.org",
    "app jdbc:oracle:thin:scott/§@//db/main",
    "consul agent -encrypt=§",
    "dracut netroot=iscsi:§@192.0.2.1::::iqn.x systemd.set_credential_binary=§",
];

const LINES: &[&str] = &[
    "sent Bearer § to it",
    "app --password\t§",
    r#"psql -c "alter user a with password '§'""#,
    "create user a identified by '§'",
    "X-Api-Key: § accepted",
    r#"{"user":"me","password":"§","port":80}"#,
    r#"msg="{\"token\":\"§\"}" level=info"#,
    "config: password = '§'",
    "GET /v1/items?access_token=§&page=2 HTTP/1.1",
    "ALTER USER me WITH PASSWORD '§';",
    "root=/dev/sda1 rd.iscsi.password=§ quiet",
    "-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn exactly_the_secret_goes(secret in "[a-zA-Z#$*][a-zA-Z0-9#$*+/!^_é]{3,20}") {
        for template in COMMANDS {
            let line = template.replace('§', &secret);
            prop_assert_eq!(command(line.split(' ')), template.replace('§', REDACTED));
        }
        // A shell's `-c` argument, a rewritten process title and a log line hold a command as plain text.
        for template in COMMANDS.iter().chain(LINES) {
            prop_assert_eq!(text(&template.replace('§', &secret)).into_owned(), template.replace('§', REDACTED));
        }
    }

    #[test]
    fn no_text_causes_a_panic(line in "(password|-p|mysql|curl|-u|://|@tcp\\(|Bearer|sqlplus|echo|passwd|value|key|%3D|4111|[ =:@\"'\\\\,é/|<>%$~(]|\\PC){0,16}") {
        prop_assert!(text(&line).len() <= line.len() * REDACTED.len());
        prop_assert!(command(line.split(' ')).len() <= (line.len() + 1) * (REDACTED.len() + 1));
    }
}

#[test]
fn an_argument_is_taken_out_whole() {
    assert_eq!(command(["app", "--password=two words", "x"]), "app --password=[redacted] x");
    assert_eq!(command(["app", "--password", "two words", "x"]), "app --password [redacted] x");
    assert_eq!(command(["sh", "-c", "app --token 'a b' && ls"]), "sh -c app --token '[redacted]' && ls");
    assert_eq!(command(["psql", "postgres://me:p@ss:w/rd@db/main"]), "psql postgres://me:[redacted]@db/main");
}

#[test]
fn a_header_is_taken_out_to_its_end() {
    for (line, clean) in [
        ("curl -H 'Authorization: ApiKey abc' host", "curl -H 'Authorization: [redacted]' host"),
        ("HEADERS=authorization=basic abc\nnext", "HEADERS=authorization=[redacted]\nnext"),
        ("set aws_secret_access_key wJalrXUtnFEMI now", "set aws_secret_access_key [redacted] now"),
        ("app --token abc mysqldump -pabc", "app --token [redacted] mysqldump -p[redacted]"),
        ("app --env \"DB_PASSWORD=two words\" x", "app --env \"DB_PASSWORD=[redacted]\" x"),
        (&"MIIEvAIb+/9dkqwe".repeat(4), "[redacted]"),
        ("Cookie: a=1; session=abc", "Cookie: [redacted]"),
        ("Server=db;Password=two words;Database=x", "Server=db;Password=[redacted];Database=x"),
        ("to 'https://hooks.slack.com/services/T1/B2/x3'.", "to 'https://hooks.slack.com/services/[redacted]'."),
        ("postgres://app:42/abc@db/main", "postgres://app:[redacted]@db/main"),
    ] {
        assert_eq!(text(line), clean);
    }
    assert_eq!(command(["app", "--env=DB_PASSWORD=two words"]), "app --env=DB_PASSWORD=[redacted]");
    assert_eq!(command(["aws", "set", "aws_secret_access_key", "abc"]), "aws set aws_secret_access_key [redacted]");
}

/// Quadratic work on any of these would take hours.
#[test]
fn long_repetitive_text_is_done_in_one_pass() {
    const MORE: [&str; 9] = ["key=/a/", "pw: no ", "\"a\",", "echo |", "4111 ", "$6$", "glc_/", "<pw>", "pw%3D "];
    for piece in
        ["\"AUTH\" ", "\"setuser\" ", "/-u", " -u", " -u '", "a=", "by '", ";pw=", "://", "a:b@", " -x'", "pw\\", "-a "]
            .into_iter()
            .chain(MORE)
    {
        assert!(text(&format!("curl {}", piece.repeat(50_000))).starts_with("curl"));
    }
}

#[test]
fn tokens_are_known_by_their_issuers_mark() {
    for prefix in ["ghp_", "glpat-", "sk-", "AKIA", "eyJ"] {
        assert_eq!(text(&format!("using {prefix}{} now", "A1".repeat(18))), "using [redacted] now");
    }
}

#[test]
fn a_nats_credentials_file_loses_its_jwt_and_its_seed() {
    let file = |jwt: &str, seed: &str| {
        format!(
            "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
        )
    };
    let jwt = format!("eyJ{}.eyJ{}.{}", "0eXAi".repeat(9), "qdGki".repeat(60), "x-9_Qk".repeat(14));
    let (whole, clean) = (file(&jwt, &format!("SUA{}", "K7QZ2".repeat(11))), file(REDACTED, REDACTED));
    for line_end in ["\n", "\r\n", "\\n", " "] {
        assert_eq!(text(&whole.replace('\n', line_end)), clean.replace('\n', line_end));
    }
    // A log keeps each line as an entry of its own.
    assert_eq!(Vec::from_iter(whole.lines().map(text)), Vec::from_iter(clean.lines()));
}

#[test]
fn a_sites_pattern_hides_its_match_or_its_group() {
    let hidden = |pattern: &str, text: &str| {
        let mut secrets = Vec::new();
        pattern.parse::<Pattern>().unwrap().find(text, &mut secrets);
        replace(text, secrets).into_owned()
    };
    assert_eq!(hidden("id (?<secret>[0-9]+)|x+", "id 12, xx, id 3"), "id [redacted], [redacted], id [redacted]");
    assert_eq!(
        hidden("email", "to=<zoë.o'neil+a@mail.example.org>, ?u=a%40example.org"),
        "to=<[redacted]>, ?u=[redacted]"
    );
    for line in
        ["getty@tty1.service", "aes128-gcm@openssh.com", "ssh://git@example.org/a", "left-pad@1.3.0", "root@web1"]
    {
        assert_eq!(hidden("email", line), line);
    }
    // Each search of this pattern reads to the end of the text.
    assert_eq!(hidden(".*[^A-Z]|[A-Z]", &"A".repeat(200_000)), REDACTED.repeat(101));
}

#[test]
fn an_own_secret_is_hidden_anywhere_unless_it_is_a_word() {
    for secret in ["quartz-vole-19", "vole19", "Wolverine", "WOLVERINE", "190019"] {
        add_secret(secret);
    }
    assert_eq!(text("/tmp/xquartz-vole-19x vole19 revole190"), "/tmp/x[redacted]x [redacted] revole190");
    assert_eq!(text("Wolverine WOLVERINE 190019"), "Wolverine WOLVERINE 190019");
}

#[test]
fn what_is_hidden_under_other_rules_is_no_difference() {
    assert!(differ_only_in_marks("ro a.key=/etc/k quiet", "ro a.key=[redacted] quiet"));
    assert!(!differ_only_in_marks("ro a.key=[redacted]", "ro a.key=[redacted] quiet"));
    assert!(!differ_only_in_marks("ro a.key=[redacted]", "ro b.key=/etc/k"));
}

#[test]
fn nearly_every_generated_argument_is_hidden() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::new(seeded());
    for (signs, length, most_missed) in [("", 20, 30), ("-_", 32, 8), ("+/", 43, 4)] {
        let alphabet = Vec::from_iter(('a'..='z').chain('A'..='Z').chain('0'..='9').chain(signs.chars()));
        let form = prop::collection::vec(prop::sample::select(alphabet), length).prop_map(String::from_iter);
        let keys = (0..1000).map(|_| form.new_tree(&mut runner).unwrap().current());
        let missed = keys.filter(|key| command(["app", key]) != "app [redacted]").count();
        assert!(missed <= most_missed, "{missed} of 1,000 with {length} characters");
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for line in [
        "ssh -p 2222 me@host",
        "mysql -p main",
        "mkdir -p /srv/keys",
        "app --password-file /etc/app/pw --token-path=/run/t --no-password next",
        "app --bypass=1 --max-tokens=100 --keyboard=us --passive yes",
        "git clone https://example.org:8443/team/@scope",
        "git clone ssh://git@example.org/repo",
        "sudo: me : PWD=/home/me ; USER=root ; COMMAND=/bin/ls",
        "Failed password for root from 192.0.2.1 port 22",
        "Unable to load host key: /etc/ssh/key",
        "pam_unix(sshd:auth): authentication failure",
        "/bin/login -p --",
        "snmpd -f -c /etc/snmp/snmpd.conf",
        "ssh login01 -p 2222",
        "docker run --name mongo -p 27017:27017 image:7@sha256:0123",
        "python /opt/ldap_sync.py -w 4",
        "mongod --auth -f /etc/mongod.conf --encrypt=true",
        "app --url=http://db:8080?mail=a@example.org",
        "/usr/bin/sk-learn-training-worker-main",
        "net.ipv4.ipfrag_secret_interval=0",
        "sshd -o PasswordAuthentication=no",
    ] {
        assert_eq!(text(line), line);
        assert_eq!(command(line.split(' ')), line);
    }
}
