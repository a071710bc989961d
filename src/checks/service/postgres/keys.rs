//! Every key of libpq's connection strings, and who deals with it.

use crate::text::suggest;

/// The keys that the driver reads.
const OF_DRIVER: [&str; 17] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
    "application_name",
    "channel_binding",
    "connect_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "tcp_user_timeout",
    "load_balance_hosts",
    "sslnegotiation",
];
/// The keys that `Dsn` reads.
const OWN: [&str; 11] = [
    "require_auth",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslcertmode",
    "sslsni",
    "ssl",
    "requiressl",
    "target_session_attrs",
    "fallback_application_name",
];
/// The keys that make no difference to one short session without GSSAPI.
const OF_NO_EFFECT: [&str; 8] = [
    "client_encoding",
    "keepalives_count",
    "sslcompression",
    "sslkeylogfile",
    "krbsrvname",
    "gsslib",
    "gssdelegation",
    "max_protocol_version",
];
/// The keys that cannot be honoured, each with the values that ask for nothing. Passing over another value would check
/// a different server, or trust one that the DSN does not.
const UNSUPPORTED: [(&str, &[&str]); 17] = [
    ("gssencmode", &["disable", "prefer"]),
    ("replication", &["0", "false", "off", "no"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
    ("min_protocol_version", &["3.0"]),
    ("passfile", &[]),
    ("service", &[]),
    ("requirepeer", &[]),
    ("sslpassword", &[]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
    ("scram_client_key", &[]),
    ("scram_server_key", &[]),
    ("oauth_issuer", &[]),
    ("oauth_client_id", &[]),
    ("oauth_client_secret", &[]),
    ("oauth_scope", &[]),
];

pub fn is_for_driver(key: &str) -> bool {
    OF_DRIVER.contains(&key)
}

/// Checks the keys that are not the driver's. An unknown key that follows a password is not repeated, since it may be
/// the rest of that password.
pub fn check(key: &str, value: &str, follows_password: bool) -> Result<(), String> {
    if OWN.contains(&key) || OF_NO_EFFECT.contains(&key) {
        return Ok(());
    }
    match UNSUPPORTED.iter().find(|(name, _)| *name == key) {
        Some((_, harmless)) if value.is_empty() || harmless.iter().any(|one| one.eq_ignore_ascii_case(value)) => Ok(()),
        Some(("passfile", _)) => Err("passfile is not supported; use password_env".into()),
        Some((_, [])) => Err(format!("{key} is not supported")),
        Some((_, harmless)) => Err(format!("{key} is supported only as {}", harmless.join(" or "))),
        None => {
            let known = OF_DRIVER.into_iter().chain(OWN).chain(OF_NO_EFFECT).chain(UNSUPPORTED.map(|(name, _)| name));
            let hint = suggest::nearest(key, known, 1).first().map(|near| format!("; did you mean `{near}`?"));
            let which = if follows_password {
                "a key after the password".into()
            } else {
                format!("`{}`", suggest::excerpt(key))
            };
            Err(format!("{which} is not one of libpq's keys{}", hint.unwrap_or_default()))
        }
    }
}
