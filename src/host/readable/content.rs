//! What a file's bytes say of it: whether it is text, and whether it is a key or a store of credentials.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memchr;
use regex::bytes::{Regex, RegexBuilder};

use super::{Reason, never};

/// The largest file, other than a log, that is read. It is redacted whole for each call.
pub(super) const MAX_TEXT_BYTES: usize = 4 << 20;
/// One random byte in ten is a control character. Text has next to none.
const BYTES_PER_CONTROL_CHARACTER: usize = 40;

/// A PEM label counts only with a body after it, since sample configs mention labels in their comments.
const PRIVATE_KEY: &str = r"(?x)
      (PRIVATE\x20KEY(\x20BLOCK)? | OpenVPN\x20[A-Za-z0-9\x20-]+\x20key(\x20V1)?) \x20?-{4,5}
      ( [\s\x22'\#+,>|] | \\[nr] | [A-Za-z-]+:\x20[^\n]*\n )* [A-Za-z0-9+/]{20}
    | PuTTY-User-Key-File-[0-9]
    | AGE-SECRET-KEY-1[0-9A-Z]{20}
    | Private-key-format:\x20v
    | BEGIN\x20[A-Z]+\x20NKEY\x20SEED
    | \((protected-)?private-key\s*\(";
/// These find a kubeconfig, a copy of a shadow file, and the credentials of AWS and Google Cloud.
const CREDENTIALS: &str = r"(?xm)
      ^[\x20\t]* \x22?client-key-data\x22? :
    | ^[a-z_][a-z0-9_-]* : !?\$[0-9a-z]+\$[^:\s]+ : [0-9]* : [0-9]* :
    | ^root : [^:\s]* : [0-9]* : [0-9]* : [0-9]* : [0-9]* :
    | ^aws_access_key_id \x20*= [^\n]*\n aws_secret_access_key \x20*=
    | \x22type\x22 : \x20* \x22(service_account|authorized_user)\x22";

/// If the expression did not compile, everything would count as a match.
fn is_found(expression: &LazyLock<Option<Regex>>, bytes: &[u8]) -> bool {
    expression.as_ref().is_none_or(|expression| expression.is_match(bytes))
}

fn compile(expression: &str) -> Option<Regex> {
    RegexBuilder::new(expression).unicode(false).build().ok()
}

fn holds_private_key(bytes: &[u8]) -> bool {
    static EXPRESSION: LazyLock<Option<Regex>> = LazyLock::new(|| compile(PRIVATE_KEY));
    is_found(&EXPRESSION, bytes)
}

fn is_store_of_credentials(bytes: &[u8]) -> bool {
    static EXPRESSION: LazyLock<Option<Regex>> = LazyLock::new(|| compile(CREDENTIALS));
    let has_key = |key: &[u8]| bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(key));
    is_found(&EXPRESSION, bytes) || [&b"clusters:"[..], b"contexts:", b"users:"].into_iter().all(has_key)
}

/// The bytes without their one run of NULs, as a crash or `copytruncate` leaves. It is `None` if there are more runs,
/// since that is no text.
pub(super) fn without_nul_run(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let Some(start) = memchr(0, bytes) else { return Some(bytes.into()) };
    let (before, run) = bytes.split_at(start);
    let after = &run[run.iter().take_while(|byte| **byte == 0).count()..];
    memchr(0, after).is_none().then(|| [before, after].concat().into())
}

/// Judges the whole of a file that is no log.
pub(super) fn screen(bytes: &[u8]) -> Result<(), Reason> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Reason::TooLarge);
    }
    let bytes = without_nul_run(bytes).ok_or(Reason::NotText)?;
    let is_control = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace() && **byte != 0x1b;
    let control_count = bytes.iter().filter(is_control).count();
    // A short key of random bytes may have no NUL. One stray control character in valid text is a fault to be shown.
    let is_suspect = control_count > 1 || str::from_utf8(&bytes).is_err();
    if is_suspect && control_count * BYTES_PER_CONTROL_CHARACTER > bytes.len() {
        Err(Reason::NotText)
    } else if holds_private_key(&bytes) {
        Err(Reason::Never(never::PRIVATE_KEYS))
    } else if is_store_of_credentials(&bytes) {
        Err(Reason::Never(never::CREDENTIALS))
    } else {
        Ok(())
    }
}

/// Whether a line sets a variable, as those of an environment file do.
pub(super) fn sets_variables(bytes: &[u8]) -> bool {
    static EXPRESSION: LazyLock<Option<Regex>> =
        LazyLock::new(|| compile(r"(?m)^(\xef\xbb\xbf)?[#\x20\t]*(export\x20+)?[A-Z_][A-Z0-9_]*\x20*="));
    is_found(&EXPRESSION, bytes)
}

/// Judges the start of a log. A key that a program has logged is left to redaction, so this refuses only a file that
/// begins as a key file, a store of credentials or a script does.
pub(super) fn screen_log(head: &[u8]) -> Result<(), Reason> {
    let head = head.trim_ascii_start();
    let starts: [&[u8]; 6] = [b"----", b"PuTTY-", b"AGE-", b"# created:", b"Private-key", b"Bag Attributes"];
    if starts.iter().any(|start| head.starts_with(start)) && holds_private_key(head) {
        Err(Reason::Never(never::PRIVATE_KEYS))
    } else if [&b"root:"[..], b"apiVersion:", b"[default]"].iter().any(|start| head.starts_with(start))
        && is_store_of_credentials(head)
    {
        Err(Reason::Never(never::CREDENTIALS))
    } else if head.starts_with(b"#!/") {
        Err(Reason::Never(never::SCRIPTS_AMONG_LOGS))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const BODY: &str = "bm90IGEga2V5LCBqdXN0IHNvbWUgdGV4dCBpbiBiYXNlNjQ";

    #[test]
    fn a_key_is_known_however_it_is_embedded() {
        let label = |kind: &str| format!("-----BEGIN {kind}-----");
        for text in [
            format!("{}\r\n{BODY}\r\n", label("OPENSSH PRIVATE KEY")),
            format!("{}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{BODY}", label("RSA PRIVATE KEY")),
            format!("tls:\n  key: |\n    {}\n    {BODY}\n", label("EC PRIVATE KEY")),
            format!(r#"{{"k": "{}\n{BODY}"}}"#, label("PRIVATE KEY")),
            format!("{}\n\n{BODY}", label("PGP PRIVATE KEY BLOCK")),
            format!("<tls-auth>\n{}\n{}\n", label("OpenVPN Static key V1"), "0f".repeat(16)),
            "PuTTY-User-Key-File-3: ssh-ed25519\n".to_owned(),
        ] {
            assert_eq!(screen(text.as_bytes()), Err(Reason::Never(never::PRIVATE_KEYS)), "{text}");
        }
        for text in [
            format!("# It starts with {}\n# and is required.\nport = 1\n", label("PRIVATE KEY")),
            format!("{}\n{BODY}\n", label("CERTIFICATE")),
        ] {
            assert_eq!(screen(text.as_bytes()), Ok(()), "{text}");
        }
    }

    #[test]
    fn stores_of_credentials_are_known_under_any_name() {
        for text in [
            "apiVersion: v1\nclusters:\n- name: a\ncontexts:\n- name: a\nusers:\n- name: a\n",
            "daemon:*:19000:0:99999:7:::\nann:$y$j9T$salt$hash:19000:0:99999:7:::\n",
            "[default]\naws_access_key_id = a\naws_secret_access_key = b\n",
        ] {
            assert_eq!(screen(text.as_bytes()), Err(Reason::Never(never::CREDENTIALS)), "{text}");
        }
    }

    #[test]
    fn text_may_be_in_another_encoding_or_have_a_stray_byte() {
        assert_eq!(screen(b"# caf\xe9\nport = 1\n"), Ok(()));
        assert_eq!(screen(b"port = 1\x1a"), Ok(()));
        assert_eq!(screen(b"\x91\x03k\xf2\x11Zq\x85"), Err(Reason::NotText));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn one_run_of_nuls_is_skipped_and_two_are_no_text(parts in prop::collection::vec("[a-z\n]{1,5}", 1..5), run in 1..9usize) {
            let bytes = parts.join(&"\0".repeat(run)).into_bytes();
            let expected = (parts.len() <= 2).then(|| parts.concat().into_bytes());
            prop_assert_eq!(without_nul_run(&bytes).map(Cow::into_owned), expected);
        }
    }
}
