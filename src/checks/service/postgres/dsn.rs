//! Parses libpq's connection strings. The driver does most of that, but knows only some of the keys.

use std::error::Error;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};

use super::keys;
use super::login::RequireAuth;
use crate::checks::kit::Address;
use crate::checks::kit::tls::{TlsFiles, Verify};

/// This replaces the driver's own messages, which may quote a part of the password.
const MALFORMED: &str = "write `host=H user=U dbname=D` or postgres://USER@HOST/DB with libpq's usual keys; \
    in a URL, write @ and / in a password as %40 and %2F";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Dsn {
    pub config: Config,
    /// Never empty. They are tried in turn.
    pub servers: Vec<Server>,
    pub tls: (TlsFiles, Verify),
    /// Whether the server's name is sent in the TLS handshake.
    pub sends_name: bool,
    #[serde(skip)]
    pub require_auth: RequireAuth,
    /// What must be true of a server, in SQL.
    #[serde(skip)]
    pub condition: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    /// The name that TLS expects, and the address to dial.
    Tcp(String, Address),
    Unix(PathBuf),
}

impl std::fmt::Display for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Tcp(_, address) => write!(formatter, "{address}"),
            Self::Unix(path) => write!(formatter, "{}", path.display()),
        }
    }
}

impl TryFrom<String> for Dsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (rest, own) = split(text.trim()).ok_or(MALFORMED)?;
        for Pair { key, value, follows_password } in &own {
            keys::check(key, value, *follows_password)?;
        }
        let own = |key: &str| {
            own.iter().rfind(|pair| pair.key == key).map(|pair| pair.value.clone()).filter(|value| !value.is_empty())
        };
        let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
            // This one message of the driver's names a key of its own list, and quotes nothing.
            let cause = error.source().map(ToString::to_string);
            cause.filter(|cause| cause.starts_with("invalid value for option")).unwrap_or(MALFORMED.into())
        })?;
        if let Some(name) = own("fallback_application_name").filter(|_| config.get_application_name().is_none()) {
            config.application_name(name);
        }
        let requires_tls = match (own("ssl").as_deref(), own("requiressl").as_deref()) {
            (None | Some("true"), Some("1")) | (Some("true"), _) => true,
            (None, _) => false,
            (Some(_), _) => return Err("ssl is supported only as true; write sslmode".into()),
        };
        let root = own("sslrootcert");
        let (mode, verify) = match own("sslmode").as_deref().or(requires_tls.then_some("require")) {
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None if root.as_deref() == Some("system") => (SslMode::Require, Verify::ChainAndName),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Verify::Nothing),
            Some("require") if root.is_none() => (SslMode::Require, Verify::Nothing),
            Some("require" | "verify-ca") => (SslMode::Require, Verify::Chain),
            Some("verify-full") => (SslMode::Require, Verify::ChainAndName),
            Some(_) => return Err("sslmode is disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        if config.get_ssl_negotiation() == SslNegotiation::Direct && mode != SslMode::Require {
            return Err("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full".into());
        }
        config.ssl_mode(mode);
        let sends_certificate = match own("sslcertmode").as_deref() {
            None | Some("allow") => true,
            Some("disable") => false,
            Some(_) => return Err("sslcertmode is supported only as allow or disable".into()),
        };
        let files = TlsFiles {
            ca_cert: root.filter(|root| root != "system"),
            client_cert: own("sslcert").filter(|_| sends_certificate),
            client_key: own("sslkey").filter(|_| sends_certificate),
        };
        let condition = match own("target_session_attrs").as_deref() {
            None | Some("any" | "prefer-standby") => None,
            Some("read-write") => Some("current_setting('transaction_read_only') = 'off'"),
            Some("read-only") => Some("current_setting('transaction_read_only') = 'on'"),
            Some("primary") => Some("NOT pg_is_in_recovery()"),
            Some("standby") => Some("pg_is_in_recovery()"),
            Some(_) => {
                return Err(
                    "target_session_attrs is any, read-write, read-only, primary, standby or prefer-standby".into()
                );
            }
        };
        let require_auth = RequireAuth::parse(&own("require_auth").unwrap_or_default())?;
        let sends_name = own("sslsni").is_none_or(|value| value.starts_with('1'));
        Ok(Self {
            require_auth,
            sends_name,
            servers: servers(&config).ok_or(MALFORMED)?,
            config,
            tls: (files, verify),
            condition,
        })
    }
}

struct Pair {
    key: String,
    value: String,
    follows_password: bool,
}

/// Splits off the keys that the driver does not know. It returns the rest of the string, and those keys.
fn split(text: &str) -> Option<(String, Vec<Pair>)> {
    let (mut own, mut follows_password) = (Vec::new(), false);
    let mut take_if_own = |key: &str, value: String| {
        let is_own = !keys::is_for_driver(key);
        if is_own {
            own.push(Pair { key: key.to_owned(), value, follows_password });
        }
        follows_password |= key.ends_with("password");
        is_own
    };
    if let Some(url) = text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
        // As in libpq, only an @ before the first / ends a login.
        let (login, rest) =
            url.split_at(url.find(['@', '/']).filter(|at| url[*at..].starts_with('@')).map_or(0, |at| at + 1));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Both forms are refused, since a part of a password would be read as a host or a database.
        if place.contains('@') || login.split_once('?').is_some_and(|(_, after)| after.contains('=')) {
            return None;
        }
        let query = query.replace('@', "%40");
        let mut pairs: Vec<&str> = query.split('&').collect();
        pairs.retain(|pair| {
            !pair
                .split_once('=')
                .is_some_and(|(key, value)| take_if_own(key, percent_decode_str(value).decode_utf8_lossy().into()))
        });
        return Some((format!("postgres://{login}{place}?{}", pairs.join("&")), own));
    }
    thread_local! {
        static PAIR: Option<Regex> = Regex::new(r"^\s*([A-Za-z_]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)+))").ok();
    }
    let (mut rest, mut kept) = (text, String::new());
    while !rest.is_empty() {
        let pair = PAIR.with(|pair| pair.as_ref()?.captures(rest))?;
        if !take_if_own(&pair[1], unescaped(pair.get(2).or(pair.get(3))?.as_str())) {
            kept.extend([&pair[0], " "]);
        }
        rest = &rest[pair[0].len()..];
    }
    Some((kept, own))
}

/// A backslash stands for the character after it.
fn unescaped(value: &str) -> String {
    let mut characters = value.chars();
    std::iter::from_fn(|| characters.next().and_then(|next| if next == '\\' { characters.next() } else { Some(next) }))
        .collect()
}

fn servers(config: &Config) -> Option<Vec<Server>> {
    let (hosts, ips, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let server = |at: usize| {
        let port = ports.get(at).or(ports.first()).copied().unwrap_or(5432);
        let socket = |directory: &std::path::Path| Some(Server::Unix(directory.join(format!(".s.PGSQL.{port}"))));
        let name = match hosts.get(at) {
            Some(Host::Tcp(name)) if !name.is_empty() => Some(name.clone()),
            Some(Host::Unix(directory)) if ips.is_empty() => return socket(directory),
            _ => None,
        };
        let ip = ips.get(at).map(ToString::to_string);
        let Some(dialled) = ip.as_ref().or(name.as_ref()) else { return socket("/var/run/postgresql".as_ref()) };
        Some(Server::Tcp(
            Address::new(name.as_ref().unwrap_or(dialled), None).ok()?.host,
            Address::new(dialled, Some(port)).ok()?,
        ))
    };
    (0..hosts.len().max(ips.len()).max(1)).map(server).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn parse(text: &str) -> Result<Dsn, String> {
        Dsn::try_from(text.to_owned())
    }

    #[test]
    fn both_forms_mean_the_same() {
        for text in [
            "host=db port=5433 user=me password='a sslmode=disable ?' sslmode = verify-full sslrootcert='/my ca'",
            "postgresql://me:a%20sslmode=disable%20?@db:5433/?sslrootcert=/my%20ca&sslmode=verify-full",
        ] {
            let Dsn { config, servers, tls: (files, verify), .. } = parse(text).unwrap();
            assert_eq!(
                (config.get_password(), config.get_ssl_mode()),
                (Some(&b"a sslmode=disable ?"[..]), SslMode::Require)
            );
            assert_eq!((files.ca_cert.as_deref(), verify), (Some("/my ca"), Verify::ChainAndName));
            assert_eq!(servers, [Server::Tcp("db".into(), Address::parse("db:5433").unwrap())]);
        }
        assert_eq!(parse("dbname=a").unwrap().servers, [Server::Unix("/var/run/postgresql/.s.PGSQL.5432".into())]);
    }

    #[test]
    fn an_at_sign_in_the_query_ends_no_login() {
        for text in ["postgres://db/app?user=me@corp&password=a@b", "postgres://me%40corp@db/?password=a@b"] {
            let Dsn { config, servers, .. } = parse(text).unwrap();
            assert_eq!((config.get_user(), config.get_password()), (Some("me@corp"), Some(&b"a@b"[..])));
            assert_eq!(servers[0].to_string(), "db:5432");
        }
        assert!(["postgres://db?password=a@b", "postgres://me:12/34@db"].iter().all(|text| parse(text).is_err()));
    }

    #[test]
    fn a_key_that_cannot_be_honoured_is_named_and_a_password_is_not() {
        for (words, cause) in [
            ("gssencmode=require", "gssencmode is supported only as disable or prefer"),
            ("sslcrl=/crl", "sslcrl is not supported"),
            ("sslnegotiation=direct", "sslnegotiation=direct needs sslmode"),
            ("port=x", "invalid value for option `port`"),
            ("sslmod=require", "`sslmod` is not one of libpq's keys; did you mean `sslmode`?"),
            ("password=a marzipan=b", "a key after the password is not"),
        ] {
            for text in [format!("host=db {words}"), format!("postgres://db/?{}", words.replace(' ', "&"))] {
                let said = parse(&text).err().unwrap();
                assert!(said.starts_with(cause) && !said.contains("marzipan"), "{text}: {said}");
            }
        }
        assert_eq!(parse("postgres://db?ssl=true").unwrap().config.get_ssl_mode(), SslMode::Require);
        assert_eq!(parse(r"sslrootcert='/it\'s'").unwrap().tls.0.ca_cert.as_deref(), Some("/it's"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_part_of_a_password_is_taken_for_a_server(password in "[q@:/?#,' =]{1,8}") {
            for text in [format!("postgres://me:{password}@db/app"), format!("host=db password={password}")] {
                for server in parse(&text).map(|dsn| dsn.servers).unwrap_or_default() {
                    prop_assert_eq!(server, Server::Tcp("db".into(), Address::parse("db:5432").unwrap()));
                }
            }
        }
    }
}
