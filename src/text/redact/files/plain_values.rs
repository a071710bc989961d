//! The values that stay readable under a secret's key: switches, paths, references and the names of mechanisms.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::expression;
use super::keys::Key;
use crate::text::redact::{is_in_list, values};

/// A longer value is not looked at, which keeps the cost linear.
const LONGEST: usize = 160;
const SWITCHES: &str = "true false yes no y n on off null nil none undef undefined unset required optional enabled \
    disabled always never auto prompt ask allow deny ~ \\ [] {} () \"\" ''";
const MECHANISMS: &str = "basic digest ntlm negotiate kerberos krb5 gss gssapi ldap pam oauth oauth2 xoauth2 oidc saml \
    plain login cram-md5 digest-md5 md5 scram-sha-1 scram-sha-256 trust peer ident cert certificate publickey pubkey psk \
    eap sha1 sha224 sha256 sha384 sha512 strict external anonymous internal local sasl tls ssl simple cephx any all \
    enable disable require preferred";
const NAME_SERVICES: &str = "files compat systemd sss ldap nis nisplus db winbind extrausers cache altfiles";
const PAM_CONTROLS: &str = "required requisite sufficient optional include substack";
const TOP_DIRECTORIES: &str = "etc var run home root usr opt srv tmp mnt media data dev proc sys boot snap app lib bin \
    sbin secrets certs config ssl path";
const FILE_ENDINGS: &str = "pem key crt cer der p12 pfx jks json yml yaml txt conf cnf ini env gpg asc pub keytab keys";

/// The ways in which programs and templates name a variable that holds the secret. None has room for a default value.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    expression(concat!(
        r"^(?:\$\{(?:env[:.])?[a-z_.][\w.]*(?::?-)?\}|\$\{?[0-9@*]\}?|\$(?:http|arg|cookie|upstream|ssl|remote)_\w+",
        r"|\{\{ *[\w.$]+ *(?:\| *\w+ *)*\}\}|%\(\w+\)s|%\{[\w:.-]+\}|@\{[\w:]+\}|\{env\.\w+\}|\$__(?:env|file)\{[\w/.-]+\}",
        r#"|(?:<%= *)?(?:os\.environ(?:\.get)?|(?:os\.|system\.)?getenv|\$?_?env(?:\.fetch)?)[\[({]["']?\w+["']?[\])}](?: *%>)?"#,
        r#"|<<<?[-~]?["']?(?:eo[a-z]|end)["']?"#,
        r"|process\.env\.\w+|!(?:secret|env) \w+|(?:\$\(|`) *(?:cat |< *)[\w/.$-]+ *[)`])$",
    ))
});

/// Whether this value, without its quotes, tells nothing of a secret.
pub(super) fn is_plain(name: &str, key: Key, value: &str) -> bool {
    if value.len() > LONGEST {
        return false;
    }
    let value = value.trim();
    let words = || value.split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let is = |word: &str| name.eq_ignore_ascii_case(word);
    is_in_list(SWITCHES, value)
        || is_number_of(value, 1)
        || REFERENCE.is_match(value.as_bytes())
        || is_variable(value)
        || words().all(is_path)
        || (key != Key::Secret && is_quantity(value))
        || (key == Key::Ambiguous && words().all(|word| is_in_list(MECHANISMS, word)))
        || (is("passwd") && words().all(|word| is_in_list(NAME_SERVICES, word) || word.starts_with("[NOTFOUND=")))
        || (is_in_list("password auth", name) && is_pam_rule(value))
        // Corosync's token is a timeout, and APT pins packages.
        || (is("token") && is_number_of(value, 5))
        || (is("password-hash") && value.starts_with('{') && value.ends_with('}'))
        || (is("pin") && words().next().is_some_and(|word| is_in_list("release version origin", word)))
}

fn is_number_of(value: &str, most_digits: usize) -> bool {
    (1..=most_digits).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number of four digits or more could be a PIN, unless it has a unit.
fn is_quantity(value: &str) -> bool {
    let unit = value.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_unit = unit.len() < value.len() && is_in_list("ms s m min h d w k kb mb g gb %", unit.trim_start());
    has_unit || is_number_of(value.trim_start_matches('-'), 3)
}

/// `$DB_PASSWORD` is a variable. `$ecret` may be a password.
fn is_variable(value: &str) -> bool {
    let is_word = !value.contains([' ', '(']);
    is_word && (value.starts_with('$') || value.starts_with("env:")) && values::is_reference(value)
}

fn is_pam_rule(value: &str) -> bool {
    let mut words = value.split_whitespace();
    let (control, has_module) = (words.next().unwrap_or_default(), words.next().is_some());
    has_module && (is_in_list(PAM_CONTROLS, control) || (control.starts_with('[') && value.contains("pam_")))
}

/// A password in base64 may start with a slash, so a path must start in a known directory or have a known ending.
pub(super) fn is_path(value: &str) -> bool {
    let kinds =
        ["file://", "file:", "exec:", "hash:", "texthash:", "lmdb:", "btree:", "mysql:", "pgsql:", "ldap:", "<", "@"];
    let path = kinds.iter().find_map(|kind| value.strip_prefix(kind)).unwrap_or(value);
    let is_rooted = match path.split_once('/') {
        Some(("", rest)) => rest.split_once('/').is_some_and(|(top, _)| is_in_list(TOP_DIRECTORIES, top)),
        Some((start, _)) => {
            ["~", ".", "..", "%d", "%h"].contains(&start) || start.starts_with("${") || is_variable(start)
        }
        None => false,
    };
    let has_ending = path.rsplit_once('.').is_some_and(|(_, ending)| is_in_list(FILE_ENDINGS, ending));
    (is_rooted || has_ending) && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~$%@{}*".contains(&byte))
}
